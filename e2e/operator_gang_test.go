package e2e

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

	"github.com/prorata-gpu/prorata/operator"
	"github.com/prorata-gpu/prorata/operator/planner"
)

func testGangLands(t *testing.T, f *fleet) {
	o := f.startOperator()
	train := []string{"-var", "members=3", "-var", "script=echo $RANK $WORLD_SIZE $MASTER_ADDR; exec sleep 1000", operatorExamples + "train.nomad.hcl"}
	contains(t, run(t, o.cli(append([]string{"job", "plan"}, train...)...)).stdout, "All tasks successfully allocated")
	succeed(t, o.cli(append([]string{"job", "run"}, train...)...))
	f.awaitLines("train", "a0: 0 3 192.0.2.10", "a1: 1 3 192.0.2.10", "a2: 2 3 192.0.2.10")
	succeed(t, o.cli(append([]string{"job", "run"}, train...)...))
	equal(t, "the version after a second run", f.versionOf("train"), 0)

	// A service that is scaled starts again, with the new size.
	serve := sleeper("serve", 2, 10)
	serve.TaskGroups[0].Meta, serve.TaskGroups[0].Update = map[string]string{"prorata_tor_affinity": "large-model-schema"}, nil
	o.submit(serve)
	f.awaitLines("serve", "c0: 0 2 192.0.2.30", "c1: 1 2 192.0.2.30")
	succeed(t, o.cli("job", "scale", "-detach", "serve", "3"))
	f.awaitLines("serve", "a0: 0 3 192.0.2.10", "a1: 1 3 192.0.2.10", "a2: 2 3 192.0.2.10")
	contains(t, succeed(t, o.prorata("queue")), "serve", "running", "3/3", "a0 a1 a2")
}

func testCompetingGangs(t *testing.T, f *fleet) {
	o := f.startOperator()
	names := []string{"red", "green", "blue"}
	var burst sync.WaitGroup
	for _, name := range names {
		burst.Go(func() {
			if _, _, err := o.api.Jobs().Register(gangOf(name, 4, "normal-schema"), nil); err != nil {
				t.Error(err)
			}
		})
	}
	burst.Wait()
	for len(names) > 0 {
		var winner string
		eventually(t, func() error {
			for _, name := range names {
				if f.everPlaced(name) > 0 {
					winner = name
					return nil
				}
			}
			return errors.New("no gang has started")
		})
		f.awaitRunning(winner, 4)
		names = slices.DeleteFunc(names, func(name string) bool { return name == winner })
		// Three nodes are free all the while. Nomad remembers every allocation, however brief.
		for _, loser := range names {
			o.awaitWaiting(loser, "")
			equal(t, "the allocations that "+loser+" has had", f.everPlaced(loser), 0)
		}
		equal(t, "the allocations that "+winner+" has had", f.everPlaced(winner), 4)
		o.stop(winner)
	}
}

func testQueueOrder(t *testing.T, f *fleet) {
	o := f.startOperator("--gang-aging", "0", "--node-selector", "prorata_tor=a")
	o.submit(on("a0", sleeper("blocker", 1, 10)))
	f.awaitRunning("blocker", 1)
	urgent := gangOf("urgent", 3, "")
	urgent.Priority = new(80)
	contains(t, o.submit(gangOf("hopeless", 4, "")), "would not fit even an idle cluster")
	contains(t, o.submit(gangOf("large", 3, "")), "the job is held", "needs 3 nodes with room for a member, and finds 2")
	o.submit(gangOf("small", 2, ""), urgent, gangOf("large", 3, ""))
	o.awaitWaiting("urgent", "finds 2")
	equal(t, "the queue", joined(o.queue().Entries, func(e planner.Entry) string { return e.ID }), "urgent hopeless large small")
	contains(t, succeed(t, o.prorata("queue")), "a job before it in the queue is waiting for nodes that it needs (default/urgent)")

	// An ordinary job keeps off the nodes that the gangs are gathering.
	o.submit(sleeper("passer", 1, 100))
	equal(t, "the node of an ordinary job", nodesOf(f.awaitRunning("passer", 1)), "a0")
	o.stop("blocker", "passer")
	f.awaitRunning("urgent", 3)
	o.stop("urgent")
	f.awaitRunning("large", 3)
	equal(t, "the allocations of the small gang, which always had room", f.everPlaced("small"), 0)
	o.stop("large")
	f.awaitRunning("small", 2)
}

func testRollback(t *testing.T, f *fleet) {
	for _, kind := range []string{nomad.JobTypeBatch, nomad.JobTypeService} {
		t.Run(kind, func(t *testing.T) {
			f := f.in(t)
			tap := f.tap()
			o := f.startOperator("--nomad-address", tap.url)
			// A job that goes straight to Nomad takes a card between the plan and the registration.
			tap.once(func(pass func()) {
				defer pass()
				f.direct().submit(on("a1", sleeper("thief", 1, 10)))
				f.settle()
			})
			job := gangOf("robbed", 3, "large-model-schema")
			job.Type = &kind
			o.submit(job)
			o.awaitWaiting("robbed", "must be under one ToR")
			equal(t, "the members that were placed", f.everPlaced("robbed"), 2)
			equal(t, "the members that are left", nodesOf(f.live("robbed")), "")

			// Nomad sends no event for the allocations of a job that is purged.
			_, _, err := o.api.Jobs().Deregister("thief", true, nil)
			check(t, err)
			f.awaitLines("robbed", "a0: 0 3 192.0.2.10", "a1: 1 3 192.0.2.10", "a2: 2 3 192.0.2.10")
		})
	}
}

func testRevertedGang(t *testing.T, f *fleet) {
	o := f.startOperator()
	o.submit(on("^b", gangOf("back", 2, "")))
	f.awaitRunning("back", 2)
	o.stop("back")
	f.awaitRunning("back", 0)
	o.submit(on("b1", sleeper("squatter", 1, 10)))
	f.awaitRunning("squatter", 1)

	// The old version names b0 and b1, of which only one is free.
	revert := func(d door, prior *uint64) string {
		_, _, err := d.api.Jobs().Revert("back", 0, prior, nil, "", "")
		return fmt.Sprint(err)
	}
	contains(t, revert(o.as(f.token("onlooker", `namespace "default" { policy = "read" }`)), nil), "403")
	contains(t, revert(o.door, new(uint64(7))), "enforcing version 7")
	contains(t, run(t, o.cli("job", "revert", "-detach", "back", "0")).stdout, "Evaluation ID")
	o.awaitWaiting("back", "needs 2 nodes with room for a member, and finds 1")
	equal(t, "the allocations that it has had", f.everPlaced("back"), 2)
	o.stop("squatter")
	f.awaitLines("back", "b0: 0 2 192.0.2.20", "b1: 1 2 192.0.2.20")
}

// The operator knows nothing of disks.
func testRehearsal(t *testing.T, f *fleet) {
	o := f.startOperator()
	node, err := f.node("c1")
	check(t, err)
	withDisk := func(job *nomad.Job) *nomad.Job {
		job.TaskGroups[0].EphemeralDisk = &nomad.EphemeralDisk{SizeMB: new(int(node.NodeResources.Disk.DiskMB * 2 / 3))}
		return job
	}
	o.submit(withDisk(on("c1", sleeper("hoarder", 1))))
	f.awaitRunning("hoarder", 1)
	o.submit(withDisk(gangOf("pair", 2, "large-model-schema")))
	equal(t, "the nodes", nodesOf(f.awaitRunning("pair", 2)), "b0 b1")
	equal(t, "the allocations that it took", f.everPlaced("pair"), 2)
}

func (f *fleet) awaitStates(want string) {
	f.t.Helper()
	eventually(f.t, func() error {
		items, _, err := f.admin.Variables().GetVariableItems(operator.StatesPath, nil)
		if got := items[operator.StatesItem]; err == nil && got != want {
			err = fmt.Errorf("the states are %s, want %s", got, want)
		}
		return err
	})
}

func testToRStates(t *testing.T, f *fleet) {
	topology, path := readText(t, operatorExamples+"tor-info.json"), filepath.Join(t.TempDir(), "tor.json")
	writeText(t, path, strings.Replace(topology, "double_layer", "single_layer", 1))
	flags := []string{"--tor-config", path, "--nslb-version", "2.0"}
	o := f.startOperator(flags...)
	contains(t, o.submit(gangOf("wide", 4, "large-model-schema")), "4 members must be under one ToR")
	writeText(t, path, topology)
	signal(t, o.PID(), syscall.SIGHUP)
	equal(t, "the nodes", nodesOf(f.awaitRunning("wide", 4)), "a0 a1 a2 b0")
	const states = `[{"tor":"192.0.2.1","IsSharedTor":2,"IsHealthy":0,"jobs":1},{"tor":"192.0.2.2","IsSharedTor":1,"IsHealthy":0,"jobs":%d}%s]`
	f.awaitStates(fmt.Sprintf(states, 1, ""))

	_ = o.Stop(syscall.SIGKILL)
	_, err := f.admin.Variables().Delete(operator.StatesPath, nil)
	check(t, err)
	o = f.startOperator(flags...)
	f.awaitStates(fmt.Sprintf(states, 1, ""))
	// The file puts c1 in the first slice.
	o.submit(gangOf("rest", 3, "normal-schema"))
	f.awaitLines("rest", "b1: 2 3 192.0.2.31", "c0: 1 3 192.0.2.31", "c1: 0 3 192.0.2.31")
	f.awaitStates(fmt.Sprintf(states, 2, `,{"tor":"192.0.2.3","IsSharedTor":2,"IsHealthy":0,"jobs":1}`))
	o.stop("wide", "rest")
	f.awaitStates("[]")
}

// testKills has both deaths at once, since Nomad takes some 20 s to notice either.
func testKills(t *testing.T, f *fleet) {
	tap := f.tap()
	leader := f.startOperator("--leader-elect", "--nomad-address", tap.url)
	eventually(t, func() error { return map[bool]error{false: errors.New("the first does not lead")}[leader.leads()] })
	follower := f.startOperator("--leader-elect")

	_, _, err := f.admin.Variables().Create(&nomad.Variable{Path: "nomad/jobs/hit/group", Items: nomad.VariableItems{"mine": "kept"}}, nil)
	check(t, err)
	follower.submit(on("^a", gangOf("hit", 2, "large-model-schema")), on("^[bc]", sleeper("blocker", 4, 100, 100)))
	f.awaitLines("hit", "a0: 0 2 192.0.2.10", "a1: 1 2 192.0.2.10")
	survivor := idsOf(f.awaitRunning("hit", 2)[1:])
	f.awaitRunning("blocker", 4)
	for _, name := range []string{"first", "second", "third"} {
		follower.submit(on("^[bc]", gangOf(name, 2, "large-model-schema")))
	}
	leader.awaitWaiting("third", "")
	equal(t, "whether the second operator leads", follower.leads(), false)

	// The leader dies when Nomad has taken its release, before it hears so.
	killed := tap.once(func(pass func()) {
		pass()
		_ = leader.Stop(syscall.SIGKILL)
	})
	follower.stop("blocker")
	<-killed
	f.kill("a0")

	both := strings.Fields(nodesOf(slices.Concat(f.awaitRunning("first", 2), f.awaitRunning("second", 2))))
	slices.Sort(both)
	equal(t, "the nodes of two gangs", strings.Join(both, " "), "b0 b1 c0 c1")
	follower.awaitWaiting("third", "")
	equal(t, "the allocations of all three", f.everPlaced("first")+f.everPlaced("second")+f.everPlaced("third"), 4)
	equal(t, "the releases of all three", f.versionOf("first")+f.versionOf("second")+f.versionOf("third"), 2)

	// Rank 0 moves under its ToR. The survivor keeps its allocation, and learns the new address.
	f.awaitLines("hit", "a1: 1 2 192.0.2.12", "a2: 0 2 192.0.2.12")
	contains(t, idsOf(f.live("hit")), survivor)
	items, _, err := f.admin.Variables().GetVariableItems("nomad/jobs/hit/group", nil)
	check(t, err)
	equal(t, "the user's own item", items["mine"], "kept")

	// Nothing is left under the ToR for a second loss, so in the end the gang gives up its survivor.
	check(t, follower.Stop(syscall.SIGTERM))
	last := f.startOperator("--leader-elect", "--gang-patience", "1s")
	f.drain("a2")
	last.awaitWaiting("hit", "")
	equal(t, "the members that are left", nodesOf(f.live("hit")), "")
}

func testDrainedMember(t *testing.T, f *fleet) {
	o := f.startOperator()
	pair := func(name string) *nomad.Job {
		return on("^a", sleeper(name, 2, 10).SetMeta("prorata_tor_affinity", "normal-schema"))
	}
	// The second has a name that no variable can have.
	o.submit(pair("service"), pair("llama-3.1"))
	f.awaitLines("service", "a0: 0 2 192.0.2.10", "a1: 1 2 192.0.2.10")
	f.awaitLines("llama-3.1", "a0: 0 2 192.0.2.10", "a1: 1 2 192.0.2.10")
	survivor := f.awaitRunning("service", 2)[0]
	f.drain("a1")
	f.awaitLines("service", "a0: 0 2 192.0.2.10", "a2: 1 2 192.0.2.10")
	f.awaitLines("llama-3.1", "a0: 0 2 192.0.2.10", "a2: 1 2 192.0.2.10")
	o.submit(pair("service"))
	f.settle()
	after := f.awaitRunning("service", 2)[0]
	equal(t, "the survivor", after.ID, survivor.ID)
	equal(t, "its restarts", after.TaskStates["main"].Restarts, 0)
}
