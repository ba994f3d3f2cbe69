package allocator_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/allocator"
	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
)

// The actions here drive an allocator through the whole life cycle of its grants, on a fake clock. model_test.go has
// the invariants.
func TestTheLifeCycleKeepsEveryPromise(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			m := &model{host: newHost(t), t: t}
			defer m.abortCalls()
			actions := map[string]func(){
				"reserve": m.reserveLocal, "reserve for Nomad": m.reserveForNomad, "reuse shares": m.reuseShares,
				"cancel": m.cancelWaiting, "wait": m.passTime, "bind": m.bind, "resize": m.resize, "freeze": m.freeze,
				"release": m.release, "purge": m.purge, "owner exits": m.exitOwner, "process": m.toggleProcess,
				"disk": m.changeDisk, "sweep": m.sweepAndCheck, "kill": m.faults.crash,
			}
			names := []string{ // an action's weight is how often it is listed
				"reserve", "reserve for Nomad", "reuse shares", "process", "resize", "freeze", "release", "bind",
				"disk", "wait", "reserve", "reuse shares", "process", "owner exits", "cancel", "purge", "sweep", "kill",
			}
			for range 60 {
				m.step(actions[oneOf(t, "action", names)])
			}
			for _, p := range m.faults.published {
				ht.Equal(t, "a published state", encode(p.state), p.encoded)
			}
		})
	})
}

// oneOf draws more evenly than rapid, which favours the first few choices.
func oneOf[V any](t *rapid.T, label string, choices []V) V {
	return choices[rapid.Uint16().Draw(t, label)%uint16(len(choices))]
}

func (m *model) chance(label string, oneIn int) bool {
	return int(rapid.Uint16().Draw(m.t, label))%oneIn == oneIn-1
}

func (m *model) step(action func()) {
	m.faults.crashAt(0)
	if m.chance("crash", 6) {
		m.faults.crashAt(rapid.IntRange(1, 9).Draw(m.t, "at step"))
	}
	action()
	time.Sleep(time.Millisecond) // so that no two requests retry at one instant
	m.collect()
	if m.faults.hasCrashed() {
		m.recover()
	}
	m.check()
}

// recover starts allocators until one does not crash in its own recovery.
func (m *model) recover() {
	m.abortCalls()
	rebooted := m.chance("reboot", 4)
	if rebooted {
		m.reboot()
	}
	if m.chance("crash again", 4) {
		m.faults.crashAt(rapid.IntRange(1, 6).Draw(m.t, "at step"))
	}
	m.restart()
	m.faults.crashAt(0)
	if m.faults.hasCrashed() {
		m.restart()
	}
	m.adoptRestart(rebooted)
	m.check()
	m.noteSaved()
	m.checkSwept()
}

func (m *model) abortCalls() {
	m.faults.crash()
	for _, c := range m.waiting {
		c.cancel()
		<-c.done
	}
	m.waiting, m.unanswered = nil, append(m.unanswered, m.waiting...)
}

func (m *model) drawLive(keep func(*modelGrant) bool) *modelGrant {
	grants := slices.DeleteFunc(m.live(), func(g *modelGrant) bool { return keep != nil && !keep(g) })
	if len(grants) == 0 {
		return nil
	}
	return oneOf(m.t, "grant", grants)
}

func (m *model) reserveLocal() {
	m.calls++
	c := &call{request: api.Request{Command: fmt.Sprint("call ", m.calls)}}
	switch oneOf(m.t, "kind", []string{"memory", "shares", "slice"}) {
	case "memory":
		c.request.MemoryBytes = rapid.Uint64Range(1, 12).Draw(m.t, "GiB") * ht.GiB
		c.request.ComputePercent = float64(rapid.IntRange(0, 60).Draw(m.t, "compute"))
	case "shares":
		c.request.Shares = rapid.IntRange(1, 6).Draw(m.t, "shares")
		if m.chance("two devices", 3) {
			c.request.Devices, c.request.Model = 2, "G2" // the model has one amount for all of a grant's holdings
		}
	default:
		c.request.Shares, c.request.Vendor = oneOf(m.t, "shares", []int{1, 2, 4}), "zeta"
	}
	if m.chance("container", 3) {
		c.request.Container = &api.Container{ID: c.request.Command}
	}
	if m.chance("mortal caller", 3) {
		c.caller = ht.StartChild(m.t)
	}
	m.begin(c)
}

func (m *model) reserveForNomad() {
	var ids []string
	var counts []int
	switch oneOf(m.t, "device", []int{onGPU, inPool, onNPU}) {
	case onGPU:
		ids, counts = m.shareIDs(onGPU), []int{12, 8, 7, 3, 1}
	case inPool:
		ids, counts = append(m.shareIDs(inPool), m.shareIDs(inPool+1)...), []int{4, 3, 1, 6, 8}
	default:
		ids, counts = m.shareIDs(onNPU), []int{2, 1, 4}
	}
	count := oneOf(m.t, "count", counts)
	first := rapid.IntRange(0, len(ids)-count).Draw(m.t, "first")
	m.begin(&call{request: api.Request{ShareIDs: ids[first:][:count]}})
}

// reuseShares is Nomad giving a later task the shares of a waiting request, or else of a running task.
func (m *model) reuseShares() {
	if len(m.waiting) > 0 {
		m.begin(&call{request: oneOf(m.t, "call", m.waiting).request})
	} else if g := m.drawLive((*modelGrant).isNomads); g != nil {
		if g.heldBytes == 0 && m.chance("slow to stop", 2) {
			m.startProcess(g)
		}
		m.begin(&call{request: g.request})
	}
}

func (m *model) begin(c *call) {
	from := self
	if c.caller != nil {
		from.PID = c.caller.PID
	}
	ctx, cancel := context.WithCancel(context.Background())
	c.arrived, c.cancel, c.done = time.Now(), cancel, make(chan struct{})
	go func(a *allocator.Allocator) {
		defer close(c.done)
		defer cancel()
		c.reservation, c.err = a.Reserve(ctx, from, c.request, watchedNomad{})
		c.waited, c.answered = time.Since(c.arrived), !m.faults.hasCrashed()
	}(m.Allocator)
	synctest.Wait()

	for _, g := range m.live() {
		if overlap(g.request, c.request) {
			m.end(g)
		}
	}
	for _, earlier := range m.waiting {
		earlier.superseded = earlier.superseded || overlap(earlier.request, c.request)
	}
	m.waiting = append(m.waiting, c)
}

// collect takes the answers of the requests that have returned, in the order in which they did.
func (m *model) collect() {
	synctest.Wait()
	var returned []*call
	m.waiting = slices.DeleteFunc(m.waiting, func(c *call) bool {
		select {
		case <-c.done:
			returned = append(returned, c)
			return true
		default:
			ht.Equal(m.t, "whether a request that waits is Nomad's", len(c.request.ShareIDs) > 0, true)
			ht.Equal(m.t, "whether it has waited too long", time.Since(c.arrived) > drainTimeout+time.Second, false)
			return false
		}
	})
	slices.SortFunc(returned, func(a, b *call) int { return a.arrived.Add(a.waited).Compare(b.arrived.Add(b.waited)) })
	m.noteReaped()
	for _, c := range returned {
		if c.answered && c.err == nil {
			m.noteGranted(c)
			continue
		}
		m.unanswered = append(m.unanswered, c)
		if c.answered {
			m.checkRefusal(c)
		}
	}
}

// need returns what a request comes to on each of how many devices like one.
func need(r api.Request, uuid string) (each device.Amount, devices int) {
	capacity, totalBytes, totalShares := capacityOf(uuid)
	shares, devices := r.Shares+len(r.ShareIDs), max(r.Devices, 1)
	if len(r.ShareIDs) > 4 && uuid != "GPU-0" {
		shares, devices = (shares+1)/2, 2
	}
	switch {
	case shares > 0:
		each.MemoryBytes, each.Compute = uint64(shares)*(totalBytes/totalShares), uint64(shares)*1e6/totalShares
	case r.ComputePercent > 0:
		each.MemoryBytes, each.Compute = r.MemoryBytes, uint64(r.ComputePercent)*1e4
	default:
		each.MemoryBytes, each.Compute = r.MemoryBytes, r.MemoryBytes*capacity.Compute/capacity.MemoryBytes
	}
	return each, devices
}

func (m *model) noteGranted(c *call) {
	if c.superseded || c.cancelled {
		m.t.Fatalf("a request was granted after it was superseded (%t) or cancelled (%t)", c.superseded, c.cancelled)
	}
	g := m.add(c, c.reservation.Grant)
	ht.Equal(m.t, "the tenant's directory", ht.DirOf(g.id, c.reservation.Edits), g.dir)
	for _, holding := range c.reservation.Grant.Holdings {
		each, devices := need(c.request, holding.UUID)
		ht.Equal(m.t, "the holding", holding.Amount, each)
		ht.Equal(m.t, "the number of holdings", len(g.uuids), devices)
		capacity, _, _ := capacityOf(holding.UUID)
		sum := m.sum(holding.UUID)
		if c.waited < drainTimeout && sum.least.MemoryBytes+sum.lingeringBytes > capacity.MemoryBytes {
			m.t.Fatalf("grant %s was given memory that a lingering process holds", g.id)
		}
	}
	if c.request.Container != nil && g.hasStub() {
		g.mayEnd = true
		return
	}
	ht.Equal(m.t, "the disk under an acknowledged grant", m.disk, diskWorks)
	m.noteSaved()
}

// checkRefusal fails if a request for GPUs was refused although it had room.
func (m *model) checkRefusal(c *call) {
	if c.cancelled && errors.Is(c.err, context.Canceled) || m.isDiskError(c.err) {
		return
	}
	ht.ErrorIs(m.t, "a refused request", c.err, api.ErrNoRoom)
	uuids := []string{"GPU-0", "GPU-1", "GPU-2"}
	switch ids := c.request.ShareIDs; {
	case c.superseded || c.request.Vendor != "" || overlap(c.request, api.Request{ShareIDs: m.shareIDs(onNPU)}):
		return
	case len(ids) > 0 && slices.Contains(m.shareIDs(onGPU), ids[0]):
		uuids = uuids[:1]
	case len(ids) > 0 || c.request.Model != "":
		uuids = uuids[1:]
	}
	withRoom := 0
	for _, uuid := range uuids {
		capacity, _, _ := capacityOf(uuid)
		each, devices := need(c.request, uuid)
		sum := m.sum(uuid)
		if len(c.request.ShareIDs) == 0 {
			sum.most.MemoryBytes += sum.lingeringBytes
		}
		if !exceeds(sum.most.Plus(each), capacity) {
			withRoom++
		}
		if withRoom >= devices {
			m.t.Fatalf("%+v had room, and was refused: %v", c.request, c.err)
		}
	}
}

func (m *model) isDiskError(err error) bool {
	return m.disk != diskWorks && (errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EIO))
}

func (m *model) cancelWaiting() {
	if len(m.waiting) > 0 {
		c := oneOf(m.t, "call", m.waiting)
		c.cancelled = true
		c.cancel()
	}
}

func (m *model) passTime() {
	time.Sleep(oneOf(m.t, "time", []time.Duration{300 * time.Millisecond, 2 * time.Second, drainTimeout}))
}

// noteChange follows a call that changes a grant's limits, and may be refused with some errors.
func (m *model) noteChange(g *modelGrant, next limits, err error, refusals ...error) {
	g.peakBytes = max(g.peakBytes, next.allowed.MemoryBytes)
	switch {
	case m.faults.hasCrashed() || m.isDiskError(err):
		g.otherLimits = append(g.otherLimits, g.limits, next)
	case err == nil:
		ht.Equal(m.t, "the disk under an acknowledged change", m.disk, diskWorks)
		g.limits = next
		m.noteSaved()
	case !slices.ContainsFunc(refusals, func(refusal error) bool { return errors.Is(err, refusal) }):
		m.t.Fatalf("a change to grant %s gives %v", g.id, err)
	}
}

func (m *model) bind() {
	g := m.drawLive(func(g *modelGrant) bool { return len(g.inits) < 2 })
	if g == nil {
		return
	}
	init, next := ht.StartChild(m.t), g.limits
	g.inits[init.PID], next.initPID = init, init.PID
	container := api.Container{ID: "guest"}
	if g.request.Container != nil {
		container = *g.request.Container
	}
	binding := api.Binding{Container: container, Variables: []string{g.variable}, PID: init.PID}
	m.noteChange(g, next, m.Bind(self, binding))
}

func (m *model) resize() {
	g := m.drawLive((*modelGrant).hasStub)
	if g == nil {
		return
	}
	gib, percent := rapid.Uint64Range(1, 15).Draw(m.t, "GiB"), rapid.Uint64Range(1, 60).Draw(m.t, "compute")
	next := limits{device.Amount{MemoryBytes: gib * ht.GiB, Compute: percent * 1e4}, (percent + 1) * 1e4, g.initPID}
	var refusals []error
	if exceeds(next.allowed, g.allowed) {
		refusals = append(refusals, api.ErrNoRoom)
	}
	if g.allotted.MemoryBytes > ht.GPUBytes-ht.MiB {
		refusals = append(refusals, api.ErrInvalid)
	}
	if g.isFinished() {
		refusals = append(refusals, api.ErrNotFound)
	}
	_, err := m.Resize(self, g.id, api.Resize{
		MemoryBytes:    next.allowed.MemoryBytes,
		ComputePercent: float64(percent), ComputeLimitPercent: float64(percent + 1),
	})
	m.noteChange(g, next, err, refusals...)
	if err == nil && g.isNomads() && exceeds(next.allowed, g.allotted) {
		m.t.Fatalf("grant %s has grown beyond what Nomad allotted", g.id)
	}
}

// freeze freezes a grant or thaws it.
func (m *model) freeze() {
	g := m.drawLive((*modelGrant).hasStub)
	if g == nil {
		return
	}
	wasFinished := g.isFinished()
	_, err := m.SetFrozen(self, g.id, !g.frozen)
	if m.faults.hasCrashed() {
		g.mayFlip = true
		return
	}
	if wasFinished && errors.Is(err, api.ErrNotFound) {
		return
	}
	ht.Check(m.t, err)
	g.frozen, g.flipUnsaved, g.mayFlip = !g.frozen, true, false
	m.noteSaved()
}

func (m *model) release() {
	if g := m.drawLive(nil); g != nil {
		ht.Check(m.t, m.Release(self, g.id))
		m.end(g)
		m.noteSaved()
	}
}

func (m *model) purge() {
	if g := m.drawLive((*modelGrant).isNomads); g != nil {
		m.EndIf("it was purged", func(grant ledger.Grant) bool { return grant.ID == g.id })
		m.end(g)
	}
}

func (m *model) exitOwner() {
	g := m.drawLive(func(g *modelGrant) bool { return g.caller != nil || g.initPID != 0 })
	switch {
	case g == nil:
	case g.caller != nil && (!g.caller.Stopped() || g.initPID == 0):
		g.caller.Stop()
	default:
		g.inits[g.initPID].Stop()
	}
}

// toggleProcess ends a process, or starts one that takes all that its grant allows.
func (m *model) toggleProcess() {
	grants := slices.DeleteFunc(slices.Clone(m.grants), func(g *modelGrant) bool { return g.ended && g.heldBytes == 0 })
	if len(grants) == 0 {
		return
	}
	if g := oneOf(m.t, "grant", grants); g.heldBytes > 0 {
		m.stopProcess(g)
	} else if !g.isFinished() {
		m.startProcess(g)
	}
}

func (m *model) startProcess(g *modelGrant) {
	g.heldBytes = g.allowed.MemoryBytes
	m.processes.start(g.id, holder{g.uuids, g.heldBytes, g.sliceID})
}

func (m *model) changeDisk() {
	if m.disk == diskWorks {
		m.disk = oneOf(m.t, "disk", []diskMode{diskFull, diskWorks, diskFailsLate})
	} else {
		m.disk = diskWorks
	}
	m.faults.setDisk(m.disk)
}

func (m *model) sweepAndCheck() {
	m.sweep()
	m.noteSaved()
	if !m.faults.hasCrashed() {
		m.checkSwept()
	}
}
