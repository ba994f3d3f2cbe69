package hypervisor

import (
	"time"

	"github.com/prorata-gpu/prorata/api"
)

// RecentStories returns the histories of the active grants, followed by those of grants that ended after a moment,
// newest first. Of the ended ones it returns at most limit that had memory trouble, and as many that had none.
func (h *Hypervisor) RecentStories(since time.Time, limit int) []api.Story {
	return h.meter.Recent(since, limit, func(api.Story) bool { return true })
}
