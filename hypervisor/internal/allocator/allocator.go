// Package allocator owns a host's grants. It is their only writer.
//
// Every change takes one path, in commit.go: under the one lock it checks its precondition against the current
// state, and is then saved, shown to its tenant and published. Readers get an immutable [ledger.State], and take no
// lock. Whatever a tenant can stall is done before that lock is taken or after it is released.
//
// A request for a new grant starts in reserve.go.
package allocator

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/grantdir"
	"github.com/prorata-gpu/prorata/hypervisor/internal/inventory"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/partition"
	"github.com/prorata-gpu/prorata/hypervisor/internal/placement"
	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
	"github.com/prorata-gpu/prorata/internal/base/condition"
	"github.com/prorata-gpu/prorata/scheduler"
)

// Store is the ledger, as its one writer uses it. See [ledger.Ledger].
type Store interface {
	ledger.Reader
	Save(*ledger.State) error
	Publish(*ledger.State)
}

// Directories are the grants' directories. See [grantdir.Root].
type Directories interface {
	// These are called under the lock, and no tenant can stall them.
	Create(ledger.Grant) error
	Update(ledger.Grant) error
	MarkEnded(ledger.Grant) error
	Heartbeat(ledger.Grant) error
	Edits(ledger.Grant) device.Edits

	// These never are.
	Usage(ledger.Grant) []grantdir.Usage
	InUse(ledger.Grant) bool
	Remove(ledger.Grant) error
	MakeSpace()
}

// Sample is what the enforcer last saw on the devices.
type Sample interface {
	Observed(live []ledger.Grant) placement.Observed
	HasProcessOf(ledger.Grant) bool
}

// Watcher is told of every change, in order, before the change is published. It is called under the lock, and must
// not wait for anything. The hypervisor's is in hypervisor/tenants.go.
type Watcher interface {
	// Started is also told what was asked for, and why it got these devices.
	Started(grant ledger.Grant, asked, placed string)
	Changed(grant ledger.Grant)
	// Ended is also given the last counts of the grant's processes, if it had any.
	Ended(grant ledger.Grant, reason string, final []grantdir.Usage)
}

// Promises is the room that is kept for Nomad tasks that are waiting for it. It may be called under the lock.
type Promises interface {
	// Promised returns the room that a request must leave to others. Its share IDs are sorted, and a local request
	// has none.
	Promised(shareIDs []string) []placement.Promise
	// Leave says that a request needs no room kept any longer.
	Leave(shareIDs []string)
}

type noPromises struct{}

func (noPromises) Promised([]string) []placement.Promise { return nil }
func (noPromises) Leave([]string)                        {}

// Config has what an allocator works with.
type Config struct {
	Store      Store
	Dirs       Directories
	Devices    inventory.Reader
	Partitions *partition.Manager
	Sample     func() Sample
	Watcher    Watcher
	// Promises may be nil.
	Promises Promises
	// Scorer chooses among the devices that fit. Only the allocator may use it.
	Scorer scheduler.Scorer
	Log    *slog.Logger
	// OnResize, if set, is told outside the lock what a grant is about to become, and done is called afterwards.
	OnResize func(next ledger.Grant) (done func())
}

// Allocator is safe for concurrent use.
type Allocator struct {
	store      Store
	dirs       Directories
	devices    inventory.Reader
	partitions *partition.Manager
	sample     func() Sample
	watcher    Watcher
	promises   Promises
	onResize   func(ledger.Grant) func()
	log        *slog.Logger

	owners      process.Watch
	tracked     atomic.Pointer[ledger.State] // whose owners are tracked
	scorer      sharedScorer
	saveErr     condition.Condition
	savingSince atomic.Pointer[time.Time] // nil between saves

	mu      sync.Mutex          // held by commit alone
	waiting map[*admission]bool // Nomad's requests that have arrived, and have no grant yet
	unsaved bool                // the file may differ from the published state
	// tombstones are the ended grants that the file may still have. Their directories stay, marked as ended,
	// until it is saved: that is how a grant stays ended through a full disk and a restart.
	tombstones []ledger.Grant
	closed     bool
}

// New returns an allocator of the grants that the store has. The caller must call Recover, and at last Close.
func New(c Config) *Allocator {
	return &Allocator{
		store: c.Store, dirs: c.Dirs, devices: c.Devices, partitions: c.Partitions, sample: c.Sample,
		watcher: c.Watcher, onResize: c.OnResize, scorer: sharedScorer{scorer: c.Scorer}, log: c.Log,
		promises: cmp.Or[Promises](c.Promises, noPromises{}), waiting: map[*admission]bool{},
	}
}

// Recover completes what the last hypervisor could not, by the marks that [grantdir.Root.Restore] has found.
func (a *Allocator) Recover(marks map[string]grantdir.Marks) {
	a.EndIf("it ended while the ledger could not be saved", func(g ledger.Grant) bool { return marks[g.ID].Ended })
	// No caller was ever told of these.
	a.EndIf("the hypervisor stopped while creating its vNPU", func(g ledger.Grant) bool {
		return slices.ContainsFunc(g.Holdings, ledger.Holding.AwaitsSlice)
	})
	a.UpdateIf(
		func(g ledger.Grant) bool { return g.Frozen != marks[g.ID].Frozen },
		func(g *ledger.Grant) { g.Frozen = marks[g.ID].Frozen },
	)
}

// Close waits for the change under way, and refuses any more. It saves nothing: see [Allocator.Save].
func (a *Allocator) Close() {
	_ = a.commit(func(*ledger.State) (change, error) { // it fails only if it is closed already
		a.closed = true
		return change{}, nil
	})
	a.owners.Close()
}

// State implements [ledger.Reader].
func (a *Allocator) State() *ledger.State { return a.store.State() }

// SaveErr returns why the ledger on disk is out of date, or cannot be written. No grant can be made meanwhile.
func (a *Allocator) SaveErr() error {
	const maxSaveTime = 5 * time.Second
	if since := a.savingSince.Load(); since != nil && time.Since(*since) > maxSaveTime {
		return fmt.Errorf("writing the grant ledger has been blocked for over %s; "+
			"check the disk that holds the state directory", maxSaveTime)
	}
	return a.saveErr.Err()
}

// View is a host's devices and grants at one moment, with what else holds parts of the devices.
type View struct {
	Inventory *inventory.Snapshot
	placement.Host
}

// View takes no lock and changes nothing. It leaves out the grants whose tenants have exited, as they will be
// reaped before any request is placed or provisioned.
func (a *Allocator) View() View {
	hasFinished := a.findFinished()
	grants := a.State().Grants
	if slices.ContainsFunc(grants, hasFinished) {
		grants = slices.DeleteFunc(slices.Clone(grants), hasFinished)
	}
	snapshot := a.devices.Snapshot()
	host := placement.Host{Offers: snapshot.Devices.Offers(), Grants: grants, Observed: a.observe(grants)}
	return View{snapshot, host}
}

// observe checks on processes, and so is called before the lock is taken. If a grant ends in between, all that its
// tenant held counts as still held.
func (a *Allocator) observe(grants []ledger.Grant) placement.Observed {
	observed := a.sample().Observed(grants)
	for _, d := range a.devices.Snapshot().Devices {
		if shares := a.partitions.OrphanShares(d.UUID); shares > 0 {
			use := observed[d.UUID]
			use.OrphanShares = shares
			observed[d.UUID] = use
		}
		if d.HasSwapRegion() {
			markSwappable(observed[d.UUID].Tenants, a.State())
		}
	}
	return observed
}

func (a *Allocator) host(state *ledger.State, observed placement.Observed) placement.Host {
	return placement.Host{Offers: a.devices.Snapshot().Devices.Offers(), Grants: state.Grants, Observed: observed}
}

// Exclusive runs work while no grant can be made or changed. It is for changes to the devices that must hold for
// every later grant: a cordon, a reload, maintenance.
func (a *Allocator) Exclusive(work func(placement.Host) error) error {
	a.Reap()
	return a.commit(func(state *ledger.State) (change, error) {
		return change{}, work(a.host(state, nil))
	})
}

// Sweep does the periodic work: it ends the grants of tenants that have exited, frees what resized grants no longer
// hold, and saves whatever is not yet on disk.
func (a *Allocator) Sweep() {
	a.Reap()
	a.reclaim()
	_ = a.Save() // SaveErr has the error, and the next sweep tries again
}

// Save returns once all changes are on disk.
func (a *Allocator) Save() error {
	err := a.commit(func(*ledger.State) (change, error) { return change{durability: saveAfter}, nil })
	return cmp.Or(err, a.saveErr.Err())
}
