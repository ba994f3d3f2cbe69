package manualswap

import (
	"fmt"
	"strings"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
)

// outcome is a request that the hypervisor has finished or given up. The tenant runs meanwhile, so its counters tell
// whether a swap happened, and its memory only what has become of that.
type outcome struct {
	id            string
	before, after state
	elapsed       time.Duration
}

func (o outcome) ofSwapOut() ([]string, error) {
	left := o.after.swappableResidentBytes()
	// The counter leaves out the rest of a tenant that was already swapped out in part.
	happened := o.after.SwapOuts > o.before.SwapOuts || left == 0 && o.after.SwappedBytes > o.before.SwappedBytes
	var lines []string
	switch {
	case !happened && left > 0:
		return nil, o.failure(Out, bytesize.Format(left)+" of its swappable memory is still on the GPU")
	case !happened && o.after.SwappedBytes > 0:
		lines = append(lines, fmt.Sprintf("Grant %s is already swapped out, with %s in host RAM.",
			o.id, bytesize.Format(o.after.SwappedBytes)))
	case !happened:
		lines = append(lines, fmt.Sprintf("Grant %s has no GPU memory that can be swapped out.", o.id))
	default:
		moved := max(o.before.swappableResidentBytes(), excess(o.after.SwappedBytes, o.before.SwappedBytes))
		lines = append(lines, o.success(Out, moved))
	}
	switch {
	case happened && o.isComingBack():
		return append(lines, `The tenant is busy, so its next CUDA call has already asked for the memory back.`,
			`To keep its kernels from doing that, pause it first with "prorata freeze".`), nil
	case left > 0:
		lines = append(lines, bytesize.Format(left)+" of its swappable memory is still on the GPU.")
	}
	if o.after.UnswappableBytes > 0 {
		lines = append(lines, bytesize.Format(o.after.UnswappableBytes)+" is unswappable, and stays on the GPU.")
	}
	return lines, nil
}

func (o outcome) isComingBack() bool {
	return o.after.SwapIns > o.before.SwapIns || o.after.State == api.SwapWaiting || o.after.State == api.SwapEntering
}

func (o outcome) ofSwapIn() ([]string, error) {
	left := o.after.SwappedBytes
	happened := o.after.SwapIns > o.before.SwapIns
	switch {
	case !happened && left > 0:
		return nil, o.failure(In, bytesize.Format(left)+" of its memory is still in host RAM")
	case !happened:
		return []string{fmt.Sprintf("Grant %s has nothing swapped out.", o.id)}, nil
	}
	lines := []string{o.success(In, max(o.before.SwappedBytes, excess(o.after.CopiedInBytes, o.before.CopiedInBytes)))}
	if left > 0 {
		lines = append(lines, fmt.Sprintf("%s of it is swapped out again, because other tenants needed the GPU.",
			bytesize.Format(left)))
	}
	return lines, nil
}

func (o outcome) success(direction Direction, movedBytes uint64) string {
	what := "grant " + o.id
	if movedBytes > 0 { // it is not known for a tenant that went both ways between two status calls
		what = bytesize.Format(movedBytes) + " of " + what
	}
	return fmt.Sprintf("Swapped %s %s in %.2f s.", direction, what, o.elapsed.Seconds())
}

func (o outcome) failure(direction Direction, evidence string) error {
	cause := `see "prorata status" and "journalctl -u prorata"`
	if len(o.after.grant.Warnings) > 0 {
		cause = strings.Join(o.after.grant.Warnings, "; ")
	}
	return fmt.Errorf("grant %s was not swapped %s, and %s: %s", o.id, direction, evidence, cause)
}
