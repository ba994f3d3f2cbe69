package accounting

import "sync/atomic"

// presence decides when a grant's counters are read, so that an idle grant costs no system call. Samples alone are not
// enough, because a process that gets an out-of-memory error often exits before the next one.
type presence struct {
	// touched is set when a process contacts the grant's socket, which each does when it creates a context.
	touched atomic.Bool
	// present says whether the grant had a process at the last observation. Only Observe uses it.
	present bool
}

// observe reports whether the counters may have changed. listed says whether the enforcer's latest sample has a process
// of the grant, and fresh whether that sample is new.
func (p *presence) observe(listed, fresh bool) bool {
	touched, wasPresent := p.touched.Swap(false), p.present
	p.present = listed || touched
	return touched || listed && fresh || wasPresent && !p.present
}
