package enforcer

import (
	"time"

	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
)

// maxAttributionBackoff caps the exponential backoff for a process that has no grant. Its proof may come late, as
// when Nomad's API names a grant's task.
const maxAttributionBackoff = 30 * time.Second

type cacheMode bool

const useCache, bypassCache cacheMode = true, false

// attributionCache remembers the grants of one device's processes, since a proof reads much of /proc and may
// vanish with an ancestor. Its zero value is ready for use.
type attributionCache struct {
	entries map[process.Identity]attribution
}

type attribution struct {
	grants            []string
	firstTry, lastTry time.Time
}

// lookup returns each of some processes with its grants, and forgets all others.
func (c *attributionCache) lookup(
	now time.Time, holders []Holder, mode cacheMode, attribute func(process.Identity) []string,
) []member {
	entries, members := map[process.Identity]attribution{}, make([]member, len(holders))
	for i, holder := range holders {
		entry, known := c.entries[holder.Identity]
		if !known {
			entry.firstTry, entry.lastTry = now, now
		}
		backoff := min(entry.lastTry.Sub(entry.firstTry), maxAttributionBackoff)
		if mode == bypassCache || len(entry.grants) == 0 && now.Sub(entry.lastTry) >= backoff {
			if grants := attribute(holder.Identity); len(grants) > 0 {
				entry.grants = grants
			}
			entry.lastTry = now
		}
		entries[holder.Identity], members[i] = entry, member{holder, entry.grants}
	}
	c.entries = entries
	return members
}
