package tor

import (
	"encoding/json"
	"slices"
	"strconv"
	"testing"
)

func FuzzQuestion(f *testing.F) {
	const tors = `"servers_per_tor": 4, "tors": [{"name": "A", "free": [0, 1], "state": "exclusive"}, {"name": ` +
		`"B", "free": [3], "state": "shared"}, {"name": "C", "free": [0, 1, 2, 3]}]`
	f.Add(`{"handler": "v2", ` + tors + `, "job": {"affinity": "large-model-schema", "members": 5, "running": {"0": ` +
		`"A2", "1": "A3", "3": "B0"}}}`)
	f.Add(`{"handler": "v1", ` + tors + `, "job": {"affinity": "Normal-Schema", "members": 6}}`)
	f.Add(`{"handler": "single", ` + tors + `, "job": {"members": 9000000000000000000, "running": {"-1": "Z"}}}`)
	f.Fuzz(func(t *testing.T, text string) {
		var q Question
		if json.Unmarshal([]byte(text), &q) != nil {
			return
		}
		plan, err := q.Answer()
		if err != nil || plan.Outcome != Placed {
			return
		}
		var free []string
		for _, tor := range q.ToRs {
			for _, slice := range tor.Free {
				free = append(free, tor.Name+strconv.Itoa(slice))
			}
		}
		distinct := slices.Compact(slices.Sorted(slices.Values(plan.Servers)))
		if len(plan.Servers) != q.Job.Members || len(distinct) != q.Job.Members {
			t.Fatalf("%d members get %q", q.Job.Members, plan.Servers)
		}
		for rank, server := range plan.Servers {
			if old, runs := q.Job.Running[rank]; runs && old != server || !runs && !slices.Contains(free, server) {
				t.Fatalf("rank %d gets %q, which is neither its own nor free", rank, server)
			}
		}
	})
}
