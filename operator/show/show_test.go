package show

import (
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/operator"
	"github.com/prorata-gpu/prorata/operator/jobspec"
	"github.com/prorata-gpu/prorata/operator/planner"
)

// expectLines ignores the padding of columns.
func expectLines(t *testing.T, write func(io.Writer) error, want ...string) {
	t.Helper()
	var output strings.Builder
	if err := write(&output); err != nil {
		t.Fatal(err)
	}
	var lines []string
	for line := range strings.Lines(output.String()) {
		lines = append(lines, strings.Join(strings.Fields(line), " "))
	}
	for _, line := range want {
		if !slices.Contains(lines, line) {
			t.Errorf("the line %q is not in:\n%s", line, &output)
		}
	}
}

func TestQueue(t *testing.T) {
	now := time.Now()
	running := planner.Entry{
		Key: jobspec.Key{Namespace: "ml", ID: "big"}, Phase: planner.PhaseRunning, Priority: 50, Since: now,
		Gangs: []planner.GangStatus{
			{Size: 10, Members: slices.Repeat([]planner.Member{{Node: "n", State: planner.Running}}, 10)},
		},
	}
	waiting := planner.Entry{
		Key: jobspec.Key{Namespace: "ml", ID: "next"}, Phase: planner.PhaseWaiting, Priority: 51,
		Since: now.Add(-time.Minute), Reason: "blocked", Behind: &running.Key, Gangs: []planner.GangStatus{{Size: 2}},
	}
	queue := planner.Queue{Entries: []planner.Entry{waiting, running}, ToRs: []planner.ToRUse{{Name: "a", Crossing: 1}}}
	expectLines(t, func(w io.Writer) error { return Queue(w, queue, now) },
		"ml next waiting 51 1m0s 0/2 blocked (ml/big)",
		"ml big running 50 0s 10/10 n n n n n n n n and 2 more", "a - 1")
	expectLines(t, func(w io.Writer) error { return Queue(w, planner.Queue{}, now) }, "There are no gangs.")
}

func TestSummary(t *testing.T) {
	summary := operator.Summary{
		Key: jobspec.Key{Namespace: "ml", ID: "job"},
		Groups: []operator.GroupSummary{{
			Name: "g", Changes: &operator.Changes{New: 2}, Shares: []int{10, 20}, Unplaced: "no ports",
			Places: []operator.Place{{Node: "a0", Cards: []int{0, 1}}, {Node: "a1"}},
		}},
		Allocations: []operator.AllocationSummary{
			{ID: "0123456789", Group: "g", Rank: new(1), Node: "a0", Status: "running"},
		},
	}
	write := func(w io.Writer) error { return Summary(w, summary) }
	expectLines(t, write, "ml/job is registered.", "01234567 g 1 a0 running",
		`group "g" could not be fully placed: no ports`)
	summary.Queued = &planner.Entry{Phase: planner.PhaseWaiting, Reason: "no room"}
	expectLines(t, write, "The job is queued: no room")
	summary.Planned = true
	expectLines(t, write, "g 2 0 0 10+20 a0:0,1 a1")
}
