package operator

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/operatorrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/operator"
	"github.com/prorata-gpu/prorata/operator/planner"
)

func testGangLands(t *testing.T, f *operatorrig.Fleet) {
	o := f.StartOperator()
	train := []string{
		"-var", "members=3", "-var", "script=echo $RANK $WORLD_SIZE $MASTER_ADDR; exec sleep 1000",
		operatorrig.Examples + "train.nomad.hcl",
	}
	must.Contain(t, must.Run(t, o.CLI(append([]string{"job", "plan"}, train...)...)).Stdout,
		"All tasks successfully allocated")
	must.Succeed(t, o.CLI(append([]string{"job", "run"}, train...)...))
	f.AwaitLines("train", "a0: 0 3 192.0.2.10", "a1: 1 3 192.0.2.10", "a2: 2 3 192.0.2.10")
	must.Succeed(t, o.CLI(append([]string{"job", "run"}, train...)...))
	must.Equal(t, "the version after a second run", f.VersionOf("train"), 0)

	// A service that is scaled starts again, with the new size.
	serve := operatorrig.Sleeper("serve", 2, 10)
	serve.TaskGroups[0].Meta = map[string]string{"prorata_tor_affinity": "large-model-schema"}
	serve.TaskGroups[0].Update = nil
	o.Submit(serve)
	f.AwaitLines("serve", "c0: 0 2 192.0.2.30", "c1: 1 2 192.0.2.30")
	must.Succeed(t, o.CLI("job", "scale", "-detach", "serve", "3"))
	f.AwaitLines("serve", "a0: 0 3 192.0.2.10", "a1: 1 3 192.0.2.10", "a2: 2 3 192.0.2.10")
	must.Contain(t, must.Succeed(t, o.Prorata("queue")), "serve", "running", "3/3", "a0 a1 a2")
}

func testCompetingGangs(t *testing.T, f *operatorrig.Fleet) {
	o := f.StartOperator()
	names := []string{"red", "green", "blue"}
	var burst sync.WaitGroup
	for _, name := range names {
		burst.Go(func() {
			if _, _, err := o.API.Jobs().Register(operatorrig.GangOf(name, 4, "normal-schema"), nil); err != nil {
				t.Error(err)
			}
		})
	}
	burst.Wait()
	for len(names) > 0 {
		var winner string
		must.Eventually(t, func() error {
			for _, name := range names {
				if f.EverPlaced(name) > 0 {
					winner = name
					return nil
				}
			}
			return errors.New("no gang has started")
		})
		f.AwaitRunning(winner, 4)
		names = slices.DeleteFunc(names, func(name string) bool { return name == winner })
		// Three nodes are free all the while. Nomad remembers every allocation, however brief.
		for _, loser := range names {
			o.AwaitWaiting(loser, "")
			must.Equal(t, "the allocations that "+loser+" has had", f.EverPlaced(loser), 0)
		}
		must.Equal(t, "the allocations that "+winner+" has had", f.EverPlaced(winner), 4)
		o.StopJobs(winner)
	}
}

func testQueueOrder(t *testing.T, f *operatorrig.Fleet) {
	o := f.StartOperator("--gang-aging", "0", "--node-selector", "prorata_tor=a")
	o.Submit(on("a0", operatorrig.Sleeper("blocker", 1, 10)))
	f.AwaitRunning("blocker", 1)
	urgent := operatorrig.GangOf("urgent", 3, "")
	urgent.Priority = new(80)
	must.Contain(t, o.Submit(operatorrig.GangOf("hopeless", 4, "")), "would not fit even on an idle cluster")
	must.Contain(t, o.Submit(operatorrig.GangOf("large", 3, "")), "the job is held",
		"needs 3 nodes with capacity for a member, but found 2")
	o.Submit(operatorrig.GangOf("small", 2, ""), urgent, operatorrig.GangOf("large", 3, ""))
	o.AwaitWaiting("urgent", "found 2")
	must.Equal(t, "the queue", operatorrig.Joined(o.Queue().Entries, func(e planner.Entry) string { return e.ID }),
		"urgent hopeless large small")
	must.Contain(t, must.Succeed(t, o.Prorata("queue")),
		"a job ahead of it in the queue is waiting for nodes that it needs (default/urgent)")

	// An ordinary job keeps off the nodes that the gangs are gathering.
	o.Submit(operatorrig.Sleeper("passer", 1, 100))
	must.Equal(t, "the node of an ordinary job", operatorrig.NodesOf(f.AwaitRunning("passer", 1)), "a0")
	o.StopJobs("blocker", "passer")
	f.AwaitRunning("urgent", 3)
	o.StopJobs("urgent")
	f.AwaitRunning("large", 3)
	must.Equal(t, "the allocations of the small gang, which always had room", f.EverPlaced("small"), 0)
	o.StopJobs("large")
	f.AwaitRunning("small", 2)
}

func testRollback(t *testing.T, f *operatorrig.Fleet) {
	for _, kind := range []string{nomad.JobTypeBatch, nomad.JobTypeService} {
		t.Run(kind, func(t *testing.T) {
			f := f.In(t)
			interceptor := f.Intercept()
			o := f.StartOperator("--nomad-address", interceptor.URL)
			// A job that goes straight to Nomad takes a GPU between the plan and the registration.
			interceptOnce(interceptor, func(pass func()) {
				defer pass()
				f.Direct().Submit(on("a1", operatorrig.Sleeper("thief", 1, 10)))
				f.Settle()
			})
			job := operatorrig.GangOf("robbed", 3, "large-model-schema")
			job.Type = &kind
			o.Submit(job)
			o.AwaitWaiting("robbed", "must be under one ToR")
			must.Equal(t, "the members that were placed", f.EverPlaced("robbed"), 2)
			must.Equal(t, "the members that are left", operatorrig.NodesOf(f.Live("robbed")), "")

			// Nomad sends no event for the allocations of a job that is purged.
			_, _, err := o.API.Jobs().Deregister("thief", true, nil)
			must.NoError(t, err)
			f.AwaitLines("robbed", "a0: 0 3 192.0.2.10", "a1: 1 3 192.0.2.10", "a2: 2 3 192.0.2.10")
		})
	}
}

func testRevertedGang(t *testing.T, f *operatorrig.Fleet) {
	o := f.StartOperator()
	o.Submit(on("^b", operatorrig.GangOf("back", 2, "")))
	f.AwaitRunning("back", 2)
	o.StopJobs("back")
	f.AwaitRunning("back", 0)
	o.Submit(on("b1", operatorrig.Sleeper("squatter", 1, 10)))
	f.AwaitRunning("squatter", 1)

	// The old version names b0 and b1, of which only one is free.
	revert := func(d operatorrig.Endpoint, prior *uint64) string {
		_, _, err := d.API.Jobs().Revert("back", 0, prior, nil, "", "")
		return fmt.Sprint(err)
	}
	must.Contain(t, revert(o.As(f.NewToken("onlooker", `namespace "default" { policy = "read" }`)), nil), "403")
	must.Contain(t, revert(o.Endpoint, new(uint64(7))), "enforcing version 7")
	must.Contain(t, must.Run(t, o.CLI("job", "revert", "-detach", "back", "0")).Stdout, "Evaluation ID")
	o.AwaitWaiting("back", "needs 2 nodes with capacity for a member, but found 1")
	must.Equal(t, "the allocations that it has had", f.EverPlaced("back"), 2)
	o.StopJobs("squatter")
	f.AwaitLines("back", "b0: 0 2 192.0.2.20", "b1: 1 2 192.0.2.20")
}

// The operator knows nothing of disks.
func testDryRun(t *testing.T, f *operatorrig.Fleet) {
	o := f.StartOperator()
	node, err := f.Node("c1")
	must.NoError(t, err)
	withDisk := func(job *nomad.Job) *nomad.Job {
		job.TaskGroups[0].EphemeralDisk = &nomad.EphemeralDisk{SizeMB: new(int(node.NodeResources.Disk.DiskMB * 2 / 3))}
		return job
	}
	o.Submit(withDisk(on("c1", operatorrig.Sleeper("hoarder", 1))))
	f.AwaitRunning("hoarder", 1)
	o.Submit(withDisk(operatorrig.GangOf("pair", 2, "large-model-schema")))
	must.Equal(t, "the nodes", operatorrig.NodesOf(f.AwaitRunning("pair", 2)), "b0 b1")
	must.Equal(t, "the allocations that it took", f.EverPlaced("pair"), 2)
}

func awaitStates(f *operatorrig.Fleet, want string) {
	f.T.Helper()
	must.Eventually(f.T, func() error {
		items, _, err := f.Admin.Variables().GetVariableItems(operator.StatesPath, nil)
		if got := items[operator.StatesItem]; err == nil && got != want {
			err = fmt.Errorf("the states are %s, want %s", got, want)
		}
		return err
	})
}

func testToRStates(t *testing.T, f *operatorrig.Fleet) {
	topology, path := must.ReadFile(t, operatorrig.Examples+"tor-info.json"), filepath.Join(t.TempDir(), "tor.json")
	must.WriteFile(t, path, strings.Replace(topology, "double_layer", "single_layer", 1))
	flags := []string{"--tor-config", path, "--nslb-version", "2.0"}
	o := f.StartOperator(flags...)
	must.Contain(t, o.Submit(operatorrig.GangOf("wide", 4, "large-model-schema")), "4 members must be under one ToR")
	must.WriteFile(t, path, topology)
	rig.Signal(t, o.PID(), syscall.SIGHUP)
	must.Equal(t, "the nodes", operatorrig.NodesOf(f.AwaitRunning("wide", 4)), "a0 a1 a2 b0")
	const states = `[{"tor":"192.0.2.1","IsSharedTor":2,"IsHealthy":0,"jobs":1},` +
		`{"tor":"192.0.2.2","IsSharedTor":1,"IsHealthy":0,"jobs":%d}%s]`
	awaitStates(f, fmt.Sprintf(states, 1, ""))

	_ = o.Stop(syscall.SIGKILL)
	_, err := f.Admin.Variables().Delete(operator.StatesPath, nil)
	must.NoError(t, err)
	o = f.StartOperator(flags...)
	awaitStates(f, fmt.Sprintf(states, 1, ""))
	// The file puts c1 in the first slice.
	o.Submit(operatorrig.GangOf("rest", 3, "normal-schema"))
	f.AwaitLines("rest", "b1: 2 3 192.0.2.31", "c0: 1 3 192.0.2.31", "c1: 0 3 192.0.2.31")
	awaitStates(f, fmt.Sprintf(states, 2, `,{"tor":"192.0.2.3","IsSharedTor":2,"IsHealthy":0,"jobs":1}`))
	o.StopJobs("wide", "rest")
	awaitStates(f, "[]")
}

// testKills has both deaths at once, since Nomad takes some 20 s to notice either.
func testKills(t *testing.T, f *operatorrig.Fleet) {
	interceptor := f.Intercept()
	leader := f.StartOperator("--leader-elect", "--nomad-address", interceptor.URL)
	must.Eventually(t, func() error {
		if !leader.IsLeader() {
			return errors.New("the first does not lead")
		}
		return nil
	})
	follower := f.StartOperator("--leader-elect")

	_, _, err := f.Admin.Variables().Create(&nomad.Variable{
		Path: "nomad/jobs/hit/group", Items: nomad.VariableItems{"mine": "kept"},
	}, nil)
	must.NoError(t, err)
	follower.Submit(on("^a", operatorrig.GangOf("hit", 2, "large-model-schema")),
		on("^[bc]", operatorrig.Sleeper("blocker", 4, 100, 100)))
	f.AwaitLines("hit", "a0: 0 2 192.0.2.10", "a1: 1 2 192.0.2.10")
	survivor := idsOf(f.AwaitRunning("hit", 2)[1:])
	f.AwaitRunning("blocker", 4)
	for _, name := range []string{"first", "second", "third"} {
		follower.Submit(on("^[bc]", operatorrig.GangOf(name, 2, "large-model-schema")))
	}
	leader.AwaitWaiting("third", "")
	must.Equal(t, "whether the second operator leads", follower.IsLeader(), false)

	// The leader dies when Nomad has taken its release, before it hears so.
	killed := interceptOnce(interceptor, func(pass func()) {
		pass()
		_ = leader.Stop(syscall.SIGKILL)
	})
	follower.StopJobs("blocker")
	<-killed
	f.KillNode("a0")

	both := strings.Fields(operatorrig.NodesOf(slices.Concat(f.AwaitRunning("first", 2), f.AwaitRunning("second", 2))))
	slices.Sort(both)
	must.Equal(t, "the nodes of two gangs", strings.Join(both, " "), "b0 b1 c0 c1")
	follower.AwaitWaiting("third", "")
	must.Equal(t, "the allocations of all three", f.EverPlaced("first")+f.EverPlaced("second")+f.EverPlaced("third"), 4)
	must.Equal(t, "the releases of all three", f.VersionOf("first")+f.VersionOf("second")+f.VersionOf("third"), 2)

	// Rank 0 moves under its ToR. The survivor keeps its allocation, and learns the new address.
	f.AwaitLines("hit", "a1: 1 2 192.0.2.12", "a2: 0 2 192.0.2.12")
	must.Contain(t, idsOf(f.Live("hit")), survivor)
	items, _, err := f.Admin.Variables().GetVariableItems("nomad/jobs/hit/group", nil)
	must.NoError(t, err)
	must.Equal(t, "the user's own item", items["mine"], "kept")

	// Nothing is left under the ToR for a second loss, so in the end the gang gives up its survivor.
	must.NoError(t, follower.Stop(syscall.SIGTERM))
	last := f.StartOperator("--leader-elect", "--gang-patience", "1s")
	f.Drain("a2")
	last.AwaitWaiting("hit", "")
	must.Equal(t, "the members that are left", operatorrig.NodesOf(f.Live("hit")), "")
}

func testDrainedMember(t *testing.T, f *operatorrig.Fleet) {
	o := f.StartOperator()
	pair := func(name string) *nomad.Job {
		return on("^a", operatorrig.Sleeper(name, 2, 10).SetMeta("prorata_tor_affinity", "normal-schema"))
	}
	// The second has a name that no variable can have.
	o.Submit(pair("service"), pair("llama-3.1"))
	f.AwaitLines("service", "a0: 0 2 192.0.2.10", "a1: 1 2 192.0.2.10")
	f.AwaitLines("llama-3.1", "a0: 0 2 192.0.2.10", "a1: 1 2 192.0.2.10")
	survivor := f.AwaitRunning("service", 2)[0]
	f.Drain("a1")
	f.AwaitLines("service", "a0: 0 2 192.0.2.10", "a2: 1 2 192.0.2.10")
	f.AwaitLines("llama-3.1", "a0: 0 2 192.0.2.10", "a2: 1 2 192.0.2.10")
	o.Submit(pair("service"))
	f.Settle()
	after := f.AwaitRunning("service", 2)[0]
	must.Equal(t, "the survivor", after.ID, survivor.ID)
	must.Equal(t, "its restarts", after.TaskStates["main"].Restarts, 0)
}
