package planner

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
	"github.com/prorata-gpu/prorata/scheduler"
	"github.com/prorata-gpu/prorata/scheduler/tor"
)

var epoch = time.Unix(1e9, 0)

// held returns a waiting job with a gang of each size, whose members take some shares.
func held(name string, priority int, since time.Time, affinity tor.Affinity, shares int, sizes ...int) *cluster.Job {
	var groups []string
	for g, size := range sizes {
		groups = append(groups, fmt.Sprintf(`{"Name": "g%d", "Count": %d,
			"Meta": {"prorata_gang": "true", "prorata_tor_affinity": %q},
			"Tasks": [{"Name": "t", "Resources": {"Devices": [{"Name": "share", "Count": %d}]}}]}`,
			g, size, affinity, shares))
	}
	job, _ := jobspec.Parse(fmt.Appendf(nil, `{"ID": %q, "Priority": %d, "TaskGroups": [%s]}`,
		name, priority, strings.Join(groups, ",")))
	gangs, _ := job.WantedGangs(since)
	job.Hold(gangs)
	return &cluster.Job{Job: job, Gangs: job.Gangs()}
}

// racks returns idle nodes of one GPU, named as in "b1".
func racks(sizes ...int) *cluster.Snapshot {
	var nodes []*cluster.Node
	for rack, size := range sizes {
		for position := range size {
			nodes = append(nodes, node(fmt.Sprintf("%c%d", 'a'+rack, position), h100))
			nodes[len(nodes)-1].Drivers[""] = true
		}
	}
	return idle(nodes...)
}

func reviewOf(snapshot *cluster.Snapshot, policy Policy, now time.Time, assumed ...Seat) Queue {
	policy.Network.MetaKey, policy.Network.SharedToRs = "rack", 2
	memory := map[jobspec.Key]Memory{{Namespace: "default", ID: "job"}: {Broken: epoch}}
	return New(scheduler.NewFragmentationAware()).Review(Situation{snapshot, assumed}, policy, memory, now)
}

func summarize(queue Queue) string {
	var words []string
	for _, e := range queue.Entries {
		word := fmt.Sprint(e.ID, ":", e.Phase, ":", e.Action)
		for _, move := range e.Moves {
			word += fmt.Sprint(move.Nodes)
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func release(e Entry) *cluster.Job {
	job := e.Job.Copy()
	for _, move := range e.Moves {
		job.Pin(move.Gang)
	}
	return &cluster.Job{Job: job, Gangs: job.Gangs()}
}

func TestWaitingRaisesPriority(t *testing.T) {
	now := epoch.Add(time.Hour)
	snapshot := racks(2).With(held("old", 30, epoch, "", 100, 2)).With(held("new", 80, now, "", 100, 2))
	for aging, want := range map[time.Duration]string{
		0:           "new:waiting:release[a0 a1] old:waiting:",
		time.Minute: "old:waiting:release[a0 a1] new:waiting:",
	} {
		if got := summarize(reviewOf(snapshot, Policy{Aging: aging}, now)); got != want {
			t.Errorf("with aging of %s: got %s, want %s", aging, got, want)
		}
	}
}

func TestTheGangsOfAJobGoTogether(t *testing.T) {
	snapshot := racks(3).With(held("job", 50, epoch, "", 100, 1, 2))
	if got := summarize(reviewOf(snapshot, Policy{}, epoch)); got != "job:waiting:release[a0][a1 a2]" {
		t.Error(got)
	}
	if got := summarize(reviewOf(snapshot, Policy{}, epoch, taken("a2/0", 1))); got != "job:waiting:" {
		t.Error(got)
	}
}

func TestWhatIsDoneAboutMembers(t *testing.T) {
	// Rank 0 runs on a0, and rank 1 has had this allocation on a1.
	for _, c := range []struct {
		desired, client string
		rescheduling    bool
		closed          bool
		after           time.Duration
		want            string
	}{
		{desired: "run", client: "running", want: "running:"},
		{desired: "run", client: "unknown", closed: true, want: "running:"},
		{desired: "run", client: "complete", want: "running:"},
		{desired: "run", client: "failed", closed: true, want: "running:"},
		{desired: "run", client: "failed", rescheduling: true, want: "running:"},
		{desired: "run", client: "failed", rescheduling: true, closed: true, want: "repairing:replace[a0 a2]"},
		{desired: "stop", client: "lost", closed: true, want: "repairing:replace[a0 a2]"},
		{desired: "evict", client: "complete", want: "repairing:"},
		{desired: "evict", client: "complete", after: time.Hour, want: "stopping:requeue"},
		{want: "starting:requeue"},
	} {
		snapshot := racks(3)
		job := release(reviewOf(snapshot.With(held("job", 50, epoch, "", 100, 2)), Policy{}, epoch).Entries[0])
		job.Allocations = []*cluster.Allocation{
			{Group: "g0", NodeID: "a0", DesiredStatus: "run", ClientStatus: "running", CreateIndex: 1},
		}
		if c.desired != "" {
			job.Allocations = append(job.Allocations, &cluster.Allocation{
				Group:         "g0",
				NodeID:        "a1",
				DesiredStatus: c.desired,
				ClientStatus:  c.client,
				Rescheduling:  c.rescheduling,
				CreateIndex:   1,
			})
		}
		snapshot.Site("a1").Open = !c.closed
		got := summarize(reviewOf(snapshot.With(job), Policy{Patience: time.Minute}, epoch.Add(c.after)))
		if got != "job:"+c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

// Whichever subset of a review's releases reaches Nomad before the leader dies, the next leader overcommits nothing.
func TestReleasesNeverOverbookWhereverTheLeaderDies(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		snapshot := racks(rapid.SliceOfN(rapid.IntRange(1, 4), 1, 4).Draw(t, "racks")...)
		policy := Policy{
			Network: Network{Handler: rapid.SampledFrom([]tor.Handler{tor.Single, tor.V1, tor.V2}).Draw(t, "handler")},
		}
		for i := range rapid.IntRange(1, 8).Draw(t, "jobs") {
			affinity := rapid.SampledFrom([]tor.Affinity{tor.None, tor.Normal, tor.LargeModel}).Draw(t, "affinity")
			snapshot = snapshot.With(held(fmt.Sprint(i), rapid.IntRange(49, 51).Draw(t, "priority"), epoch, affinity,
				rapid.IntRange(20, 100).Draw(t, "shares"), rapid.SliceOfN(rapid.IntRange(0, 5), 1, 2).Draw(t,
					"sizes")...))
		}
		for range 4 {
			for _, e := range reviewOf(snapshot, policy, epoch).Entries {
				if e.Action == Release && rapid.Bool().Draw(t, "written") {
					snapshot = snapshot.With(release(e))
				}
			}
		}
		booked := map[string]int{}
		for _, job := range snapshot.Jobs {
			for _, gang := range job.Gangs {
				distinct := len(slices.Compact(slices.Sorted(slices.Values(gang.Nodes))))
				if distinct != gang.Count && !job.Held() {
					t.Fatalf("a gang of %d is on %v", gang.Count, gang.Nodes)
				}
				for _, id := range gang.Nodes {
					booked[id] += gang.Blocks[0].Count
					if booked[id] > 100 {
						t.Fatalf("%s has %d shares booked", id, booked[id])
					}
				}
			}
		}
	})
}
