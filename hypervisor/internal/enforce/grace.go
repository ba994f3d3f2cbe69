package enforce

import (
	"maps"
	"slices"
	"time"
)

// Breach is a tenant that has been over what it is allowed for all of the grace period.
type Breach struct {
	Tenant
	Since time.Time
	// New is set in the first sample that has the breach.
	New bool
}

// Stopwatch times the tenants of one device. Its zero value is ready for use.
type Stopwatch struct {
	// over is by grant, so that a tenant gains no time when its processes come and go.
	over map[string]spell
}

type spell struct {
	since    time.Time
	reported bool
}

// Sample returns the breaches. One sample within the allowance starts a tenant's grace afresh, and one
// sample alone is never a breach.
func (s *Stopwatch) Sample(now time.Time, grace time.Duration, tenants []Tenant) (breaches []Breach) {
	over := map[string]spell{}
	for _, t := range tenants {
		if t.UsedBytes <= t.AllowedBytes {
			continue
		}
		oldest := spell{since: now}
		for _, id := range t.Grants {
			if last, ok := s.over[id]; ok && last.since.Before(oldest.since) {
				oldest = last
			}
		}
		if lasted := now.Sub(oldest.since); lasted > 0 && lasted >= grace {
			breaches = append(breaches, Breach{t, oldest.since, !oldest.reported})
			oldest.reported = true
		}
		for _, id := range t.Grants {
			over[id] = oldest
		}
	}
	s.over = over
	return breaches
}

// Restart gives a tenant a new grace period, in which the driver can take back what its killed
// processes held.
func (s *Stopwatch) Restart(t Tenant) {
	maps.DeleteFunc(s.over, func(id string, _ spell) bool { return slices.Contains(t.Grants, id) })
}
