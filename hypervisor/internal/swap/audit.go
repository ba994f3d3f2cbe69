package swap

import (
	"github.com/prorata-gpu/prorata/hypervisor/internal/swap/policy"
)

// audit holds a tenant's own figures against the driver's. A process that bypasses the stub, or lies, has memory that
// no order has allowed and none can free.
type audit struct {
	// peak is the largest claim since the last sample, and earlierPeak that of the period before. A sample is taken
	// some time before it arrives.
	peak, earlierPeak uint64
	excess            uint64
}

// correct notes a holding's claim, and counts the excess as unswappable memory.
func (a *audit) correct(h policy.Holding) policy.Holding {
	a.peak = max(a.peak, h.Claim())
	if a.excess > 0 {
		h.Unswappable = max(h.Unswappable, h.Orders.Unswappable) + a.excess
	}
	return h
}

// Audit takes what the driver has just reported for the tenants. measured returns false where it has nothing new.
func (s *Swapper) Audit(measured func(grantID, device string) (bytes uint64, ok bool)) {
	s.lock()
	defer s.mu.Unlock()
	for _, t := range s.tenants {
		for at, holding := range t.grant.Holdings {
			a := &t.audits[at]
			bytes, ok := measured(t.grant.ID, holding.UUID)
			if !ok || a.peak == 0 { // no pass has seen it since
				continue
			}
			*a = audit{earlierPeak: a.peak, excess: bytes - min(bytes, max(a.peak, a.earlierPeak))}
		}
	}
}
