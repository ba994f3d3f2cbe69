package allocator_test

import (
	"context"
	"os"
	"slices"
	"strings"
	"time"

	"pgregory.net/rapid"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/allocator"
	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
)

// drainTimeout is how long Nomad's request may wait for a lingering process.
const drainTimeout = 6 * time.Second

// model is what a host has promised its callers. It does its own sums.
type model struct {
	*host
	t *rapid.T
	// grants are all that the host has ever had, oldest first. Choosing by position lets a failure be replayed.
	grants  []*modelGrant
	waiting []*call
	// unanswered are the requests that failed since the last save. The ledger's file may have their grants.
	unanswered []*call
	disk       diskMode
	calls      int
}

// limits are what a change that is saved first can alter.
type limits struct {
	allowed device.Amount
	limit   uint64
	initPID int
}

func limitsOf(grant ledger.Grant) limits {
	t := limits{allowed: grant.Holdings[0].Allowed(), limit: grant.Holdings[0].ComputeLimit}
	if grant.Container != nil {
		t.initPID = grant.Container.Init.PID
	}
	return t
}

type modelGrant struct {
	tenant
	limits
	request api.Request
	uuids   []string
	sliceID int
	// allotted is what it was made with, and peakBytes the most that may still be reserved for it.
	allotted  device.Amount
	peakBytes uint64
	frozen    bool
	ended     bool
	// caller owns a local grant, and is nil for the test itself. Of inits, by pid, so does the one that is bound.
	caller *ht.Child
	inits  map[int]*ht.Child
	// heldBytes are what its process holds, if it has one.
	heldBytes uint64
	doubts
}

// doubts are the ways in which a restart may differ from the model. A save removes them.
type doubts struct {
	// These are of calls that were not acknowledged, and of a container that is not yet bound.
	otherLimits     []limits
	mayEnd, mayFlip bool
	// These are of changes that only the limits file has, which a reboot loses.
	endUnsaved, flipUnsaved bool
}

// call is a Reserve.
type call struct {
	request api.Request
	caller  *ht.Child
	arrived time.Time
	cancel  context.CancelFunc
	done    chan struct{}

	superseded, cancelled bool

	// These are set when done is closed.
	reservation allocator.Reservation
	err         error
	waited      time.Duration
	answered    bool
}

func (c *call) made(grant ledger.Grant) bool {
	if grant.Nomad != nil {
		return slices.Equal(grant.Nomad.ShareIDs, slices.Sorted(slices.Values(c.request.ShareIDs)))
	}
	return grant.Process.Command == c.request.Command
}

func overlap(a, b api.Request) bool {
	return slices.ContainsFunc(a.ShareIDs, func(id string) bool { return slices.Contains(b.ShareIDs, id) })
}

func (g *modelGrant) isNomads() bool { return len(g.request.ShareIDs) > 0 }
func (g *modelGrant) hasStub() bool  { return !strings.HasPrefix(g.uuids[0], "NPU") }

// isFinished reports whether nothing keeps a local grant alive.
func (g *modelGrant) isFinished() bool {
	if g.isNomads() || g.heldBytes > 0 {
		return false
	}
	callerGone := g.caller != nil && g.caller.Stopped()
	if g.initPID != 0 {
		return g.inits[g.initPID].Stopped() && (callerGone || g.request.Container != nil)
	}
	return callerGone
}

func (m *model) live() []*modelGrant {
	return slices.DeleteFunc(slices.Clone(m.grants), func(g *modelGrant) bool { return g.ended })
}

func (m *model) find(id string) *modelGrant {
	if at := slices.IndexFunc(m.grants, func(g *modelGrant) bool { return g.id == id }); at >= 0 {
		return m.grants[at]
	}
	return nil
}

func (m *model) add(c *call, grant ledger.Grant) *modelGrant {
	g := &modelGrant{
		tenant: tenantOf(allocator.Reservation{Grant: grant, Edits: m.root.Edits(grant)}), limits: limitsOf(grant),
		request: c.request, allotted: grant.Holdings[0].Amount, peakBytes: grant.Holdings[0].MemoryBytes,
		caller: c.caller, inits: map[int]*ht.Child{},
	}
	for _, holding := range grant.Holdings {
		g.uuids = append(g.uuids, holding.UUID)
		if holding.Slice != nil {
			g.sliceID = holding.Slice.ID
		}
	}
	m.grants = append(m.grants, g)
	return g
}

// end records an end, which is only a possibility if the allocator has crashed meanwhile.
func (m *model) end(g *modelGrant) {
	if m.faults.hasCrashed() {
		g.mayEnd = true
	} else if !g.ended {
		g.ended, g.endUnsaved = true, true
	}
}

// noteReaped records the finished grants that the allocator has ended, which it may do at any call.
func (m *model) noteReaped() {
	for _, g := range m.live() {
		if g.isFinished() && !m.has(g.id) {
			m.end(g)
		}
	}
}

// noteSaved follows an acknowledged call that saves the ledger where it can.
func (m *model) noteSaved() {
	m.noteReaped()
	if m.disk == diskWorks && !m.faults.hasCrashed() {
		for _, g := range m.grants {
			g.doubts = doubts{}
		}
		m.unanswered = nil
	}
}

// capacityOf returns what can be granted of a device, and how many shares it has with the reserved ones.
func capacityOf(uuid string) (capacity device.Amount, totalBytes, shares uint64) {
	switch uuid {
	case "GPU-0":
		return device.Amount{MemoryBytes: ht.GPUBytes - ht.GPUBytes/13, Compute: 1e6 - 1_000_000/13}, ht.GPUBytes, 13
	case "NPU-3":
		return device.Amount{MemoryBytes: 8 * ht.GiB, Compute: 1e6}, 8 * ht.GiB, 4
	default:
		return device.Amount{MemoryBytes: ht.GPUBytes, Compute: 1e6}, ht.GPUBytes, 4
	}
}

// sums are the bounds on what is taken of a device.
type sums struct {
	least, most    device.Amount
	lingeringBytes uint64
}

func (m *model) sum(uuid string) (s sums) {
	for _, g := range m.grants {
		switch {
		case !slices.Contains(g.uuids, uuid):
		case g.ended:
			s.lingeringBytes += g.heldBytes
		case g.isNomads():
			s.least, s.most = s.least.Plus(g.allotted), s.most.Plus(g.allotted)
		default:
			least := device.Amount{MemoryBytes: max(g.allowed.MemoryBytes, g.heldBytes), Compute: g.allowed.Compute}
			s.least = s.least.Plus(least)
			s.most = s.most.Plus(device.Amount{MemoryBytes: g.peakBytes, Compute: g.allowed.Compute})
		}
	}
	return s
}

func exceeds(taken, capacity device.Amount) bool {
	return taken.MemoryBytes > capacity.MemoryBytes || taken.Compute > capacity.Compute
}

// check holds the allocator against the model, between two actions.
func (m *model) check() {
	m.noteReaped()
	m.checkGrants()
	for _, uuid := range []string{"GPU-0", "GPU-1", "GPU-2", "NPU-3"} {
		if capacity, _, _ := capacityOf(uuid); exceeds(m.sum(uuid).least, capacity) {
			m.t.Fatalf("%s is oversubscribed: %+v of %+v", uuid, m.sum(uuid).least, capacity)
		}
	}
	holders := map[string]string{}
	for _, grant := range m.State().Grants {
		if grant.Nomad == nil {
			continue
		}
		for _, id := range grant.Nomad.ShareIDs {
			ht.Equal(m.t, "the other holder of share "+id, holders[id], "")
			holders[id] = grant.ID
		}
	}
}

func (m *model) checkGrants() {
	for _, grant := range m.State().Grants {
		isMaking := func(c *call) bool { return c.made(grant) && !c.superseded && !grant.HasStub() }
		if m.find(grant.ID) == nil && !slices.ContainsFunc(m.waiting, isMaking) {
			m.t.Fatalf("nobody was given the grant %+v", grant)
		}
	}
	for _, g := range m.grants {
		grant, live := m.State().Find(g.id)
		ht.Equal(m.t, "whether the allocator has grant "+g.id, live, !g.ended)
		if g.ended {
			active := ht.Exists(g.dir) && !ht.ReadLimits(g.dir).Ended
			ht.Equal(m.t, "whether an ended grant's file is active", active, false)
			continue
		}
		ht.Equal(m.t, "the limits of grant "+g.id, limitsOf(grant), g.limits)
		ht.Equal(m.t, "whether it is frozen", grant.Frozen, g.frozen)
		limits := ht.ReadLimits(g.dir)
		ht.Equal(m.t, "its limits file", limits, ht.Limits{
			Frozen: g.frozen, MemoryBytes: g.allowed.MemoryBytes, ComputeLimit: uint32(g.limit),
			Whole: limits.Whole, ContextBytes: limits.ContextBytes,
		})
	}
}

// checkSwept holds what a sweep must have cleared away.
func (m *model) checkSwept() {
	var wantSlices []int
	for _, grant := range m.State().Grants {
		if grant.Holdings[0].AwaitsSlice() && m.find(grant.ID) != nil {
			m.t.Fatalf("grant %s is left without its slice", grant.ID)
		}
	}
	for _, g := range m.grants {
		ht.Equal(m.t, "whether a finished grant has outlived a sweep", !g.ended && g.isFinished(), false)
		if g.sliceID != 0 && (!g.ended || g.heldBytes > 0) {
			wantSlices = append(wantSlices, g.sliceID)
		}
		if !g.isNomads() {
			g.peakBytes = max(g.allowed.MemoryBytes, g.heldBytes)
		}
	}
	var gotSlices []int
	m.vendor.Edit(func(h *ht.Hardware) {
		for _, slice := range h.Slices["NPU-3"] {
			gotSlices = append(gotSlices, slice.ID)
		}
	})
	if !slices.Equal(slices.Sorted(slices.Values(gotSlices)), slices.Sorted(slices.Values(wantSlices))) {
		m.t.Fatalf("the hardware has the slices %v, want %v", gotSlices, wantSlices)
	}
	if m.disk == diskWorks {
		ht.ErrorIs(m.t, "saving", m.SaveErr(), nil)
		ht.Equal(m.t, "the number of directories", len(ht.Must(os.ReadDir(m.grantsDir()))), len(m.State().Grants))
	}
}

// adoptRestart resolves the model's doubts by what a new allocator has. Anything else must be as it was.
func (m *model) adoptRestart(rebooted bool) {
	for _, g := range m.grants {
		grant, live := m.State().Find(g.id)
		if live && g.ended && g.endUnsaved && rebooted {
			g.ended = false
		}
		if live && slices.Contains(g.otherLimits, limitsOf(grant)) {
			g.limits = limitsOf(grant)
		}
		if live && (g.mayFlip || g.flipUnsaved && rebooted) {
			g.frozen, g.flipUnsaved = grant.Frozen, true
		}
		// The ledger's file may have had a container that has exited.
		mayBeFinished := slices.ContainsFunc(g.otherLimits, func(t limits) bool { return t.initPID != g.initPID })
		if !live && (g.mayEnd || mayBeFinished) {
			m.end(g)
		}
	}
	for _, grant := range m.State().Grants {
		for _, c := range m.unanswered {
			if m.find(grant.ID) == nil && c.made(grant) {
				m.add(c, grant).mayEnd = true
			}
		}
	}
}

// reboot ends the tenants, and empties what is not on disk. Callers live on, so that their grants can be checked.
func (m *model) reboot() {
	for _, g := range m.grants {
		m.stopProcess(g)
		for _, init := range g.inits {
			init.Stop()
		}
	}
	ht.Check(m.t, os.RemoveAll(m.grantsDir()))
	m.vendor.Edit(func(h *ht.Hardware) { clear(h.Slices) })
}

func (m *model) stopProcess(g *modelGrant) {
	g.heldBytes = 0
	m.processes.stop(g.id)
}
