// Command ascend makes a vNPU on the first chip under a driver root, and asks to destroy them all.
package main

import (
	"fmt"
	"log"
	"os"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/device/ascend"
)

func main() {
	vendor := ascend.New(ascend.Options{Root: os.Args[1]})
	devices, err := vendor.Discover()
	if err != nil {
		log.Fatal(err)
	}
	d := devices[0]
	slice := device.Slice{ID: d.Slicing.IDs[0], Template: d.Slicing.Templates[0].Name}
	if err := vendor.CreateSlice(d, slice); err != nil {
		log.Fatal(err)
	}
	list, err := vendor.Slices(d)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(d, "has", list)
	fmt.Println(vendor.DestroySlice(d, device.Slice{ID: 65535}))
}
