package report

import (
	"fmt"
	"slices"
	"time"

	"github.com/prorata-gpu/prorata/api"
)

// Waiting is worth an explanation once it has taken notableWait in all, and either notableWaitPart of the tenant's life
// or notableWait for each swap-in. The second covers a notebook, which is idle for most of its life.
const (
	notableWait     = time.Second
	notableWaitPart = 0.01
)

func isSwappable(s api.Story) bool {
	return slices.ContainsFunc(s.Devices, func(d api.StoryDevice) bool { return d.IsSwappable() })
}

func swapping(h api.SwapHistory) string {
	if h == (api.SwapHistory{}) {
		return "never swapped out, and never waited for GPU memory"
	}
	return fmt.Sprintf("%d swap-out(s) and %d swap-in(s); its calls waited %s in total",
		h.SwapOuts, h.SwapIns, seconds(h.WaitSeconds))
}

// slowedBySwapping explains the time that a tenant spent waiting, if that is notable, and says what to change.
func (p *Page) slowedBySwapping(s api.Story, now time.Time) {
	if !s.Ended.IsZero() {
		now = s.Ended
	}
	waited, life := s.Swap.WaitSeconds, now.Sub(s.Created)
	part, each := min(waited/life.Seconds(), 1), waited/float64(max(s.Swap.SwapIns, 1))
	if waited < notableWait.Seconds() || part < notableWaitPart && each < notableWait.Seconds() {
		return
	}
	p.Row()
	p.Row("Swapping slowed this tenant down.")
	p.Row(fmt.Sprintf("  Its CUDA calls waited %s for GPU memory, which is %s of its %s.",
		seconds(waited), percent(100*part), life.Round(time.Second)))
	if s.Swap.SwapIns > 0 {
		p.Row(fmt.Sprintf("  It was swapped in %d time(s), so it waited about %s for each.",
			s.Swap.SwapIns, seconds(each)))
	}
	p.Row("  A call waits while the tenant's memory is copied back from host RAM, and before that for other")
	p.Row("  tenants to be swapped out. One that is busy first finishes its time slice, of 5 s to 2 min.")
	p.Row()
	p.Row("Fix, if that is too slow:")
	p.Row("  Request guaranteed shares, which are never swapped out: " + withoutSwapping(s) + ".")
	p.Row("  Or raise its QoS, so that it waits less and is swapped out later, or hold less GPU memory.")
}

// withoutSwapping says how the tenant's integration asks for guaranteed shares.
func withoutSwapping(s api.Story) string {
	switch {
	case s.Tenant.Job != "" || s.ShareID != "":
		return "name their resource, by default nvidia/share, in the task's device block"
	case s.ContainerID != "":
		return "remove the container's prorata/swappable annotation"
	}
	return `leave out --swappable of "prorata run"`
}
