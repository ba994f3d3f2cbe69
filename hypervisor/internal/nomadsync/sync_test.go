package nomadsync_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
	"github.com/prorata-gpu/prorata/hypervisor/internal/inventory"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/nomadsync"
)

// node is a syncer that runs on a fake clock against a fake Nomad. It stands in for the allocator too.
type node struct {
	*nomadsync.Syncer
	nomad   *ht.Nomad
	vendor  *ht.Vendor
	devices *inventory.Inventory
	ids     []string

	mu    sync.Mutex
	state *ledger.State
	inUse bool
}

func testWithNode(t *testing.T, name string, test func(*testing.T, *node)) {
	t.Run(name, func(t *testing.T) {
		nomad := ht.StartNomad(t)
		synctest.Test(t, func(t *testing.T) {
			n := &node{nomad: nomad, vendor: ht.NewVendor(ht.GPU(0)), state: &ledger.State{}}
			n.devices = inventory.New([]device.Vendor{n.vendor}, device.Policy{}, ht.Log())
			ht.Check(t, n.devices.Scan(t.Context(), inventory.OffersOnly))
			n.ids = n.devices.Snapshot().Devices[0].ShareIDs()[:2]
			nomad.Edit(func(c *ht.Cluster) { c.Instances[n.ids[0]] = true })
			settings := nomadsync.Settings{Node: nomad.Node(), MetaKeys: []string{"team"}}
			n.Syncer = nomadsync.New(settings, n, n.devices, ht.Log())
			go n.Run(t.Context())
			sleep(time.Second)
			test(t, n)
			synctest.Wait()
		})
	})
}

// sleep also lets the requests that begin as it ends finish. One that was cancelled while it dialled would leave an
// idle connection, which stops the fake clock.
func sleep(pause time.Duration) {
	time.Sleep(pause)
	synctest.Wait()
}

func (n *node) edit(edit func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	edit()
}

func (n *node) State() (state *ledger.State) {
	n.edit(func() { state = n.state })
	return state
}

func (n *node) InUse(ledger.Grant) (inUse bool) {
	n.edit(func() { inUse = n.inUse })
	return inUse
}

func (n *node) Save() error { return nil }

func (n *node) forEach(matches func(ledger.Grant) bool, change func(ledger.Grant) (put, end []ledger.Grant)) {
	n.edit(func() {
		for _, grant := range n.state.Grants {
			if matches(grant) {
				put, end := change(grant.Clone())
				n.state = n.state.Next(time.Now(), put, end)
			}
		}
	})
}

func (n *node) UpdateIf(matches func(ledger.Grant) bool, edit func(*ledger.Grant)) {
	n.forEach(matches, func(grant ledger.Grant) (put, end []ledger.Grant) {
		edit(&grant)
		return []ledger.Grant{grant}, nil
	})
}

func (n *node) EndIf(_ string, matches func(ledger.Grant) bool) {
	n.forEach(matches, func(grant ledger.Grant) (put, end []ledger.Grant) { return nil, []ledger.Grant{grant} })
}

// admit makes a grant for a request that arrived when adopt was made.
func (n *node) admit(adopt func(*ledger.Grant)) {
	grant := ledger.Grant{
		ID: "grant", Created: time.Now(), Holdings: []ledger.Holding{{UUID: "GPU-0"}},
		Nomad: &ledger.Nomad{ShareIDs: n.ids},
	}
	adopt(&grant)
	n.edit(func() { n.state = n.state.Next(time.Now(), []ledger.Grant{grant}, nil) })
}

func (n *node) place() ht.Allocation {
	task := ht.Allocation{
		ID: "train", Namespace: "ml", Driver: "raw_exec", ShareIDs: n.ids,
		Meta: map[string]string{"prorata_qos": "high", "team": "vision", "password": "secret"},
	}
	n.nomad.Put(task)
	sleep(time.Second)
	return task
}

// start returns a task that runs on a grant.
func (n *node) start() ht.Allocation {
	task := n.place()
	n.admit(n.Adopter(n.ids))
	task.Started = time.Now().Add(time.Millisecond)
	n.nomad.Put(task)
	sleep(time.Second)
	return task
}

func (n *node) hasGrantAfter(pause time.Duration) bool {
	sleep(pause)
	return len(n.State().Grants) > 0
}

func (n *node) warnings() []string { return n.Warnings(n.State().Grants) }

func TestAnUnmatchedGrantEndsOnlyOnProofThatNoTaskHasIt(t *testing.T) {
	for name, c := range map[string]struct {
		prepare func(*node, *ht.Cluster)
		ends    bool
	}{
		"a token that reads everything": {func(*node, *ht.Cluster) {}, true},
		"a narrow token":                {func(_ *node, c *ht.Cluster) { c.Readable = "ml" }, false},
		"a node that lacks the shares":  {func(_ *node, c *ht.Cluster) { clear(c.Instances) }, false},
		"a process on the grant":        {func(n *node, _ *ht.Cluster) { n.edit(func() { n.inUse = true }) }, false},
		"a token that is refused":       {func(_ *node, c *ht.Cluster) { c.Status = http.StatusForbidden }, false},
	} {
		testWithNode(t, name, func(t *testing.T, n *node) {
			n.nomad.Edit(func(cluster *ht.Cluster) { c.prepare(n, cluster) })
			n.admit(n.Adopter(n.ids))
			ht.Equal(t, "whether it has ended within seconds", !n.hasGrantAfter(4*time.Second), c.ends)
			ht.Equal(t, "the number of grants that are billed meanwhile", len(n.Billable(n.State().Grants)), 0)
			ht.Equal(t, "whether it has ended later", !n.hasGrantAfter(27*time.Second), c.ends)
			ht.Equal(t, "whether there is a warning", len(n.warnings()) > 0, !c.ends)
		})
	}
}

func TestAPurgedTaskLosesItsGrant(t *testing.T) {
	testWithNode(t, "purged while its request waited", func(t *testing.T, n *node) {
		n.nomad.Edit(func(c *ht.Cluster) { c.Readable = "ml" })
		task := n.place()
		adopt := n.Adopter(n.ids)
		n.nomad.Purge(task.ID)
		n.nomad.Edit(func(*ht.Cluster) {})
		sleep(time.Second)
		n.admit(adopt)
		ht.Equal(t, "whether it has a grant, even with a narrow token", n.hasGrantAfter(4*time.Second), false)
	})
	testWithNode(t, "purged before it started, which wakes no query", func(t *testing.T, n *node) {
		task := n.place()
		n.admit(n.Adopter(n.ids))
		ht.Equal(t, "whether a pending task keeps its grant", n.hasGrantAfter(4*time.Second), true)
		n.nomad.Purge(task.ID)
		ht.Equal(t, "whether a purged one does", n.hasGrantAfter(4*time.Second), false)
	})
	testWithNode(t, "but not a successor that the token cannot see", func(t *testing.T, n *node) {
		n.nomad.Edit(func(c *ht.Cluster) { c.Readable = "ml" })
		n.nomad.Purge(n.place().ID)
		// Its request arrives before the next listing does.
		n.nomad.Put(ht.Allocation{ID: "successor", Namespace: "hidden", Driver: "raw_exec", ShareIDs: n.ids})
		_, err := n.FindTask(t.Context(), 0, api.TaskQuery{ShareIDs: n.ids})
		ht.Check(t, err)
		n.admit(n.Adopter(n.ids))
		ht.Equal(t, "whether the successor keeps its grant", n.hasGrantAfter(4*time.Second), true)
	})
	testWithNode(t, "and does not pass it to the next task with its shares", func(t *testing.T, n *node) {
		n.edit(func() { n.inUse = true })
		n.nomad.Purge(n.start().ID)
		n.nomad.Put(ht.Allocation{ID: "successor", Namespace: "ml", Driver: "raw_exec", ShareIDs: n.ids})
		sleep(time.Second)
		ht.Equal(t, "the grant's job", n.State().Grants[0].Nomad.Task.Job, "train")
	})
	testWithNode(t, "but not on the word of an agent that is shutting down", func(t *testing.T, n *node) {
		n.start()
		n.nomad.Edit(func(c *ht.Cluster) { c.ShuttingDown = true })
		ht.Equal(t, "whether an idle task keeps its grant", n.hasGrantAfter(4*time.Second), true)
	})
	testWithNode(t, "forgotten while it runs", func(t *testing.T, n *node) {
		n.edit(func() { n.inUse = true })
		n.nomad.Purge(n.start().ID)
		n.nomad.Edit(func(*ht.Cluster) {})
		ht.Equal(t, "whether its process keeps the grant", n.hasGrantAfter(4*time.Second), true)
		n.edit(func() { n.inUse = false })
		ht.Equal(t, "whether the grant outlives that process", n.hasGrantAfter(time.Second), false)
	})
}

func TestAGrantFollowsItsTask(t *testing.T) {
	testWithNode(t, "to its end", func(t *testing.T, n *node) {
		task := n.start()
		grant := n.State().Grants[0]
		ht.Equal(t, "the task", grant.Nomad.Task,
			ledger.Task{Namespace: "ml", Job: "train", AllocationID: "train", Name: "main"})
		ht.Equal(t, "the QoS", grant.QoS, device.QoSHigh)
		ht.Equal(t, "the labels", fmt.Sprint(grant.Nomad.Meta.Labels), "map[team:vision]")
		ht.Equal(t, "the number of grants that are billed", len(n.Billable(n.State().Grants)), 1)

		task.Stopped = true
		n.nomad.Put(task)
		ht.Equal(t, "whether a task that is stopping keeps its grant", n.hasGrantAfter(3*time.Second), true)
		task.Ended = time.Now()
		n.nomad.Put(task)
		ht.Equal(t, "whether a dead one does", n.hasGrantAfter(time.Second), false)
	})
	testWithNode(t, "to standby, and back", func(t *testing.T, n *node) {
		task := n.start()
		for _, dead := range []bool{true, false} {
			task.Dead = dead
			n.nomad.Put(task)
			sleep(time.Second)
			ht.Equal(t, "whether it is on standby", n.State().Grants[0].OnStandby(), dead)
		}
	})
	testWithNode(t, "with a warning if it has started too small", func(t *testing.T, n *node) {
		task := n.start()
		task.Meta = map[string]string{"prorata_memory": "8GiB"}
		n.nomad.Put(task)
		sleep(time.Second)
		grant := n.State().Grants[0]
		ht.Contains(t, "the warnings", grant.Nomad.Warnings, "requests 8 GiB")
		ht.Equal(t, "what it has requested", grant.Requested, ledger.Size{MemoryBytes: 8 * ht.GiB})
	})
	testWithNode(t, "not into a namespace that is hidden", func(t *testing.T, n *node) {
		n.start()
		n.nomad.Edit(func(c *ht.Cluster) { c.Readable = "other" })
		ht.Equal(t, "whether it keeps its grant", n.hasGrantAfter(4*time.Second), true)
		ht.Contains(t, "the warnings", n.warnings(), "token that has read-job")
	})
	testWithNode(t, "through an outage and reloads", func(t *testing.T, n *node) {
		n.start()
		n.nomad.Edit(func(c *ht.Cluster) { c.Status = http.StatusInternalServerError })
		ht.Equal(t, "whether it keeps its grant", n.hasGrantAfter(3*time.Second), true)
		ht.Contains(t, "the warnings", n.warnings(), "not watching Nomad")

		n.nomad.Edit(func(c *ht.Cluster) { c.Status = 0 })
		n.Configure(nomadsync.Settings{Node: n.nomad.Node(), MaxQoS: device.QoSCeilings{"ml": device.QoSLow}})
		sleep(time.Second)
		ht.Equal(t, "the number of warnings", len(n.warnings()), 0)
		ht.Equal(t, "the QoS under a new ceiling", n.State().Grants[0].QoS, device.QoSLow)

		n.Configure(nomadsync.Settings{})
		ht.Equal(t, "whether it keeps its grant with no access", n.hasGrantAfter(4*time.Second), true)
		ht.Contains(t, "the warnings", n.warnings(), "nomad.address")
	})
}

func TestATaskOnAFailedDeviceIsRescheduled(t *testing.T) {
	testWithNode(t, "once, and only when the servers know", func(t *testing.T, n *node) {
		n.start()
		n.Configure(nomadsync.Settings{Node: n.nomad.Node(), RescheduleAfter: new(2 * time.Second)})
		n.vendor.Edit(func(h *ht.Hardware) { h.Faults["GPU-0"] = os.ErrDeadlineExceeded })
		n.devices.Probe(t.Context())
		stopsAfter := func(change func(*ht.Cluster)) (stops string) {
			n.nomad.Edit(change)
			sleep(4 * time.Second)
			n.nomad.Edit(func(c *ht.Cluster) { stops = fmt.Sprint(c.Stops) })
			return stops
		}
		ht.Equal(t, "the stops while the servers count on the device", stopsAfter(func(*ht.Cluster) {}), "[]")
		stopsAfter(func(c *ht.Cluster) { c.Status, c.Instances[n.ids[0]] = http.StatusForbidden, false })
		ht.Contains(t, "the warnings", n.warnings(), `cannot reschedule job "train"`)
		ht.Equal(t, "the stops", stopsAfter(func(c *ht.Cluster) { c.Status = 0 }), "[train]")
		ht.Equal(t, "the number of warnings", len(n.warnings()), 0)
	})
}

func TestATaskThatCannotBeLookedUpStartsUnlessItHasVolumes(t *testing.T) {
	testWithNode(t, "by share IDs", func(t *testing.T, n *node) {
		expect := func(what, driver string, wantErr error) {
			t.Helper()
			ctx, cancel := context.WithTimeout(t.Context(), 333*time.Millisecond) // between two of its retries
			defer cancel()
			task, err := n.FindTask(ctx, os.Getpid(), api.TaskQuery{ShareIDs: []string{n.ids[1], n.ids[0]}})
			ht.ErrorIs(t, what, err, wantErr)
			ht.Equal(t, "the driver of "+what, task.Driver, driver)
		}
		setStatus := func(status int) { n.nomad.Edit(func(c *ht.Cluster) { c.Status = status }) }
		expect("a hidden task", "", nil)
		task := n.place()
		expect("a listed task", "raw_exec", nil)
		setStatus(http.StatusForbidden)
		expect("a task during an outage", "", nil)

		setStatus(0)
		task.HasVolume = true
		n.nomad.Put(task)
		expect("a task whose volume the node lacks", "", api.ErrInvalid)
		setStatus(http.StatusForbidden)
		expect("a task with a volume during an outage", "", api.ErrInvalid)
	})
}
