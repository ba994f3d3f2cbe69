package nomadsync

import (
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

func TestAGrantIsMatchedOnlyWithItsOwnTask(t *testing.T) {
	made, ids := time.Now(), []string{"a", "b"}
	before, after, never := made.Add(-time.Second), made.Add(time.Second), time.Time{}
	none, earlier, own := ledger.Task{}, ledger.Task{AllocationID: "earlier"}, ledger.Task{AllocationID: "own"}
	claim := func(task ledger.Task, started, ended time.Time) nomadclient.Claim {
		return nomadclient.Claim{Task: nomadclient.Task(task), ShareIDs: ids, Started: started, Ended: ended}
	}
	pending, running, finished := claim(own, never, never), claim(own, after, never), claim(own, never, after)
	endedBefore, endedAfter := claim(earlier, never, before), claim(earlier, never, after)
	runsOn, ranOn := claim(earlier, before, never), claim(earlier, before, after)
	ofOtherShares := nomadclient.Claim{ShareIDs: ids[:1], Ended: after}

	for name, c := range map[string]struct {
		known  ledger.Task
		claims listing
		task   ledger.Task
		state  taskState
	}{
		"an empty listing ends nothing":            {none, nil, none, taskUnknown},
		"a known task that is missing is in doubt": {own, nil, own, taskUnlisted},
		"a pending task names the grant":           {none, listing{endedBefore, pending}, own, taskPending},
		"so does a running one":                    {none, listing{running}, own, taskRunning},
		"a finished task ends it":                  {own, listing{finished}, own, taskFinished},
		"even if it was never seen running":        {none, listing{endedBefore, finished}, own, taskFinished},
		"a predecessor does not end a hidden task": {none, listing{endedBefore}, none, taskUnknown},
		"nor when a late listing named it":         {earlier, listing{endedBefore}, none, taskUnknown},
		"any live claim keeps the grant":           {none, listing{endedAfter, pending}, own, taskPending},
		"a predecessor that still runs is not it":  {none, listing{runsOn, pending}, own, taskPending},
		"nor does its late end count":              {none, listing{ranOn}, none, taskUnknown},
		"other shares are another task's":          {none, listing{ofOtherShares}, none, taskUnknown},
	} {
		got := c.claims.match(ledger.Grant{Created: made, Nomad: &ledger.Nomad{ShareIDs: ids, Task: c.known}})
		if got.task != c.task || got.state != c.state {
			t.Errorf("%s: got %+v, want %+v in state %d", name, got, c.task, c.state)
		}
	}
}

func TestOnlyAGrantInDoubtShortensTheWaitForNomad(t *testing.T) {
	task := nomadclient.Task{AllocationID: "a", Name: "main"}
	matched := []ledger.Grant{{Nomad: &ledger.Nomad{Task: ledger.Task(task)}}, {Process: &ledger.Process{}}}
	for name, c := range map[string]struct {
		grants []ledger.Grant
		claims []nomadclient.Claim
		want   bool
	}{
		"no grants":          {nil, nil, false},
		"a running task":     {matched, []nomadclient.Claim{{Task: task}}, false},
		"a task off its GPU": {matched, []nomadclient.Claim{{Task: task}}, true},
		"a stopping task":    {matched, []nomadclient.Claim{{Task: task, Stopping: true}}, true},
		"an unlisted task":   {matched, nil, true},
		"an unknown task":    {[]ledger.Grant{{Nomad: &ledger.Nomad{}}}, []nomadclient.Claim{{Task: task}}, true},
	} {
		inUse := func(ledger.Grant) bool { return name != "a task off its GPU" }
		if got := anyInDoubt(c.grants, c.claims, inUse); got != c.want {
			t.Errorf("%s: in doubt is %v, want %v", name, got, c.want)
		}
	}
}
