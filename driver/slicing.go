package driver

import (
	"fmt"
	"strings"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/nomadkeys"
)

// slicingAttributes tell whoever writes or admits a job which counts a sliced device takes, and how
// many MiB each of them gives. Any count will do for a device that lacks them.
func slicingAttributes(d device.Device) map[string]string {
	var counts, memory []string
	for _, size := range d.Sizes() {
		if given, _ := d.SizeOf(size.Shares); given == size {
			counts, memory = append(counts, fmt.Sprint(size.Shares)), append(memory, fmt.Sprint(mebibytes(size.MemoryBytes)))
		}
	}
	return map[string]string{nomadkeys.ShareCounts: strings.Join(counts, ","), nomadkeys.ShareCountsMemory: strings.Join(memory, ",")}
}
