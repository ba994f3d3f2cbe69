package report

import (
	"cmp"
	"fmt"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
	"github.com/prorata-gpu/prorata/internal/sizing"
)

// outOfMemory explains a tenant's CUDA out-of-memory errors on one device, and says what to change.
func (p *Page) outOfMemory(s api.Story, d api.StoryDevice) {
	p.Row()
	p.Row(fmt.Sprintf("This tenant ran out of GPU memory on %s.", deviceName(d)))
	p.Row(fmt.Sprintf("  It got %d CUDA out-of-memory (OOM) error(s) for exceeding its memory limit of %s.",
		d.Refusals, bytesize.Format(d.MemoryBytes)))
	if d.NeededMemoryBytes > 0 {
		p.Row(fmt.Sprintf("  It needed at least %s: the memory that it held, plus the request that failed.",
			bytesize.Format(d.NeededMemoryBytes)))
	}
	if d.PeakMemoryBytes > 0 {
		p.Row(fmt.Sprintf("  Its peak was %s. Use is sampled once a second, and failed requests are not included.",
			bytesize.Format(d.PeakMemoryBytes)))
	}
	p.Row("  The limit applies to all of the tenant's processes together, even if the GPU has free memory.")
	p.Row("  Each process's CUDA context counts toward it, and typically takes several hundred MiB.")
	p.Row(`  For the size that failed, look for "CUDA out of memory on" in the tenant's standard error.`)
	p.Row()
	p.Row("Fix, if the application did not recover by itself:")
	for _, fix := range memoryFixes(s, d) {
		p.Row("  " + fix)
	}
}

func memoryFixes(s api.Story, d api.StoryDevice) []string {
	const useLess = "Or use less memory: a smaller batch size, context length or model, or fewer processes."
	advice := adviceFor(d)
	memory := cmp.Or(advice.RecommendedSize.MemoryBytes, uint64(advice.Recommended)*d.ShareBytes)
	if advice.ExceedsSwapRegion {
		return []string{
			"Request guaranteed shares, because the swap region is too small: " + withoutSwapping(s) + ".",
			fmt.Sprintf("Try %s, which includes some headroom.", advice.Size()), useLess,
		}
	}
	if advice.ExceedsDevice || memory <= d.MemoryBytes {
		return []string{"Use a GPU with more memory: all the shares of this one are not enough.", useLess}
	}

	// A Nomad task's grant cannot grow beyond its allocation. Its tenant has no name if Nomad's API is not available.
	setting := taskSetting(d.Requested)
	canResize := false
	switch {
	case s.Tenant.Job != "": // it may be a container too
	case s.ContainerID != "":
		setting = "the container's prorata/shares or prorata/memory annotation"
		canResize = true
	case s.Tenant.Program != "":
		setting = `--shares or --memory of "prorata run"`
		canResize = true
	}
	size := advice.Size()
	switch {
	case advice.RecommendedSize.MemoryBytes == 0:
		size += fmt.Sprintf(" (%s)", bytesize.Format(memory))
	case d.Requested == api.Size{}: // it counts shares of 1 GiB
		size += fmt.Sprintf(" (%d shares)", advice.Recommended)
	}
	fixes := []string{
		"Request more memory: raise " + setting + ".",
		fmt.Sprintf("Try %s, which includes some headroom. It may need more later in its run.", size),
	}
	if canResize && s.Ended.IsZero() {
		const mebibyte = 1 << 20
		fixes = append(fixes, fmt.Sprintf("To raise the limit while it runs: prorata resize %s --memory %dMiB",
			s.ID, (memory+mebibyte-1)/mebibyte))
	}
	return append(fixes, useLess)
}

// taskSetting names what sets the memory of a Nomad task that made this request.
func taskSetting(requested api.Size) string {
	switch {
	case requested.MemoryBytes > 0:
		return sizing.MemoryKey + " in the job's meta"
	case requested.TFLOPS > 0:
		return sizing.TFLOPSKey + " in the job's meta, or add " + sizing.MemoryKey
	}
	return "count in the task's device block"
}

func deviceName(d api.StoryDevice) string {
	if d.Label == "" {
		return d.UUID
	}
	return "device " + d.Label
}
