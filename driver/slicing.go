package driver

import (
	"fmt"
	"strings"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/nomadkeys"
)

// slicingAttributes list the share counts that a hardware-partitioned device grants, with the memory (in MiB) and the
// compute (in millionths of the device) that each count gives. They are empty for a device that grants any count.
func slicingAttributes(d device.Device) map[string]string {
	var counts, memory, compute []string
	for _, size := range d.Sizes() {
		// Of several templates with the same count, only one is ever granted.
		if granted, _ := d.SizeOf(size.Shares); granted != size {
			continue
		}
		counts = append(counts, fmt.Sprint(size.Shares))
		memory = append(memory, fmt.Sprint(mebibytes(size.MemoryBytes)))
		compute = append(compute, fmt.Sprint(size.Compute))
	}
	return map[string]string{
		nomadkeys.ShareCounts:        strings.Join(counts, ","),
		nomadkeys.ShareCountsMemory:  strings.Join(memory, ","),
		nomadkeys.ShareCountsCompute: strings.Join(compute, ","),
	}
}
