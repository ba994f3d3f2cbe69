package dashboard

import (
	"slices"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/grantsummary"
)

func TestATenantThatWaitsMuchOfAMinuteNeedsAttention(t *testing.T) {
	var history History
	now, swap := time.Unix(0, 0), grantsummary.Swap{State: api.SwapResident}
	snapshot := Snapshot{Rows: []Row{{ID: "g", Summary: grantsummary.Summary{Swap: &swap}}}}
	for _, phase := range []struct {
		name     string
		periods  int
		waitPart float64
		want     bool
	}{
		{"one long swap-in", 3, 1, false},
		{"short waits", 20, 0.2, false},
		{"half of the time", 12, 0.5, true},
		{"a minute later", 12, 0, false},
	} {
		for range phase.periods {
			now = now.Add(Period)
			swap.WaitSeconds += phase.waitPart * Period.Seconds()
			history.Record(now, snapshot)
		}
		conditions := history.overview(snapshot, now).Tenants[0].Conditions
		if got := slices.Contains(conditions, Condition{"swap_slowed", Warning}); got != phase.want {
			t.Errorf("%s: the conditions are %v", phase.name, conditions)
		}
	}
}
