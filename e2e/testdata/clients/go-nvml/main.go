// This program prints what go-nvml says of each device.
package main

import (
	"fmt"
	"log"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

func must[T any](value T, result nvml.Return) T {
	if result != nvml.SUCCESS {
		log.Fatal(result)
	}
	return value
}

func main() {
	must(0, nvml.Init())
	for index := range must(nvml.DeviceGetCount()) {
		device := must(nvml.DeviceGetHandleByIndex(index))
		fmt.Println(must(device.GetMemoryInfo()).Total, must(device.GetMemoryInfo_v2()).Total,
			len(must(device.GetComputeRunningProcesses())))
	}
}
