package operator

import (
	"math"
	"slices"
	"sync"
	"time"

	"github.com/prorata-gpu/prorata/operator/jobspec"
	"github.com/prorata-gpu/prorata/operator/planner"
	"github.com/prorata-gpu/prorata/operator/view"
)

// assumptionTTL is how long capacity stays reserved for allocations that do not appear.
const assumptionTTL = 10 * time.Second

// assumeCache counts the placements of steered jobs as taken until their allocations appear in the view, like the
// assume cache of the Kubernetes scheduler. Without it, a burst of jobs would all be sent to the same GPU.
type assumeCache struct {
	view    *view.View
	mu      sync.Mutex
	pending []*assumption
}

type assumption struct {
	job        jobspec.Key
	group      string
	placements []planner.Seat
	after      uint64 // the index of the job's last allocation before this assumption
	expires    time.Time
}

func (c *assumeCache) assume(job jobspec.Key, group string, placements []planner.Seat) *assumption {
	_, after := c.view.Newer(job, group, math.MaxUint64)
	added := &assumption{job, group, placements, after, time.Now().Add(assumptionTTL)}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pending = append(c.pending, added)
	return added
}

func (c *assumeCache) forget(added []*assumption) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pending = slices.DeleteFunc(c.pending, func(assumed *assumption) bool {
		return slices.Contains(added, assumed)
	})
}

// pendingPlacements returns the placements that have no allocation yet, and drops fulfilled and expired assumptions.
func (c *assumeCache) pendingPlacements() (placements []planner.Seat) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pending = slices.DeleteFunc(c.pending, func(assumed *assumption) bool {
		placed, _ := c.view.Newer(assumed.job, assumed.group, assumed.after)
		if placed >= len(assumed.placements) || time.Now().After(assumed.expires) {
			return true
		}
		placements = append(placements, assumed.placements[placed:]...)
		return false
	})
	return placements
}
