package nomadsync

import (
	"reflect"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

func TestAGrantIsMatchedOnlyWithItsOwnTask(t *testing.T) {
	made := time.Now()
	before, after, running := made.Add(-time.Second), made.Add(time.Second), time.Time{}
	none, earlier, own := nomadclient.Task{}, nomadclient.Task{AllocationID: "earlier"}, nomadclient.Task{AllocationID: "own"}
	ids := []string{"a", "b"}
	claim := func(task nomadclient.Task, ended time.Time) nomadclient.Claim {
		return nomadclient.Claim{Task: task, ShareIDs: ids, Ended: ended}
	}
	type claims = listing

	for name, c := range map[string]struct {
		known  nomadclient.Task
		claims claims
		want   taskMatch
	}{
		"an empty listing ends nothing":            {none, nil, taskMatch{}},
		"a known task that is missing is in doubt": {own, nil, taskMatch{task: ledger.Task(own), state: taskUnlisted}},
		"a running task names the grant":           {none, claims{claim(earlier, before), claim(own, running)}, taskMatch{task: ledger.Task(own), state: taskPending}},
		"a finished task ends it":                  {own, claims{claim(own, after)}, taskMatch{task: ledger.Task(own), state: taskFinished}},
		"even if it was never seen running":        {none, claims{claim(earlier, before), claim(own, after)}, taskMatch{task: ledger.Task(own), state: taskFinished}},
		"a predecessor does not end a hidden task": {none, claims{claim(earlier, before)}, taskMatch{}},
		"nor when a late listing named it":         {earlier, claims{claim(earlier, before)}, taskMatch{}},
		"any running claim keeps the grant":        {none, claims{claim(earlier, after), claim(own, running)}, taskMatch{task: ledger.Task(own), state: taskPending}},
		"a predecessor that still runs is not it":  {none, claims{{Task: earlier, ShareIDs: ids, Started: before}, claim(own, running)}, taskMatch{task: ledger.Task(own), state: taskPending}},
		"nor does its late end count":              {none, claims{{Task: earlier, ShareIDs: ids, Started: before, Ended: after}}, taskMatch{}},
		"other shares are another task's":          {none, claims{{Task: earlier, ShareIDs: ids[:1], Ended: after}}, taskMatch{}},
	} {
		grant := ledger.Grant{Created: made, Nomad: &ledger.Nomad{ShareIDs: ids, Task: ledger.Task(c.known)}}
		if got := c.claims.match(grant); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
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
		if got := anyInDoubt(c.grants, c.claims, func(ledger.Grant) bool { return name != "a task off its GPU" }); got != c.want {
			t.Errorf("%s: in doubt is %v, want %v", name, got, c.want)
		}
	}
}
