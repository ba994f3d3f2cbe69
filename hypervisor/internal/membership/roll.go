package membership

import (
	"time"

	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
)

// A process with no grant is looked at less and less often, down to this. Its proof may come late,
// as when Nomad's API names a grant's task.
const longestPause = 30 * time.Second

// Roll remembers the grants of one device's processes, since a proof reads much of /proc and may
// vanish with an ancestor. Its zero value is ready for use.
type Roll struct {
	entries map[process.Identity]entry
}

type entry struct {
	ids         []string
	first, last time.Time // when proofs were sought
}

// Call returns the grants of each of some processes, and forgets all others. It seeks proofs for new
// processes, and with anew for all.
func (r *Roll) Call(now time.Time, processes []process.Identity, anew bool, prove func(process.Identity) []string) [][]string {
	entries, grants := map[process.Identity]entry{}, make([][]string, len(processes))
	for i, p := range processes {
		e, known := r.entries[p]
		if !known {
			e.first, e.last = now, now
		}
		if anew || (len(e.ids) == 0 && now.Sub(e.last) >= min(e.last.Sub(e.first), longestPause)) {
			if ids := prove(p); len(ids) > 0 {
				e.ids = ids
			}
			e.last = now
		}
		entries[p], grants[i] = e, e.ids
	}
	r.entries = entries
	return grants
}
