// Package swap hands out the resident memory of swap regions. The swapper reads each swappable tenant's figures from
// its usage file, has a [policy.Table] decide, and writes the orders into its limits file. The tenant's own stub then
// moves the memory.
//
// All state that matters is in those files and in the tenants' hands, so a new hypervisor goes on where the last one
// stopped. The connections only say when to look, and pass host images.
package swap

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/grantdir"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/placement"
	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
	"github.com/prorata-gpu/prorata/hypervisor/internal/swap/hostimage"
	"github.com/prorata-gpu/prorata/hypervisor/internal/swap/policy"
	"github.com/prorata-gpu/prorata/internal/base/wait"
)

const (
	// Tenants report their changes, so these periods are only for what time alone brings about.
	busyPeriod = 20 * time.Millisecond
	idlePeriod = time.Second
)

// Files are the swappable grants' files. No call blocks.
type Files interface {
	SwapProcesses(ledger.Grant) []grantdir.SwapProcess
	SwapOrders(ledger.Grant) (grantdir.SwapOrders, error)
	SetSwapOrders(ledger.Grant, grantdir.SwapOrders) error
}

var _ Files = (*grantdir.Root)(nil)

// Config has what a swapper works with.
type Config struct {
	Files  Files
	Offers func() []device.Offer
	// HostLimit returns the swapMemory setting.
	HostLimit func() uint64
	// ReserveUnswappable raises what the ledger keeps for a holding's unswappable memory. It may block.
	ReserveUnswappable func(id string, position int, bytes uint64) error
	Log                *slog.Logger
}

// Swapper is safe for concurrent use. It does nothing while the host has no swappable grant.
type Swapper struct {
	Config
	images       hostimage.Pool
	changed      chan struct{}
	reservations chan reservation
	published    atomic.Pointer[Snapshot]

	// inbox is apart from mu, which is held while /proc is read, because changes come under the allocator's lock.
	inbox struct {
		sync.Mutex
		changes []change
	}

	mu      sync.Mutex
	tenants []*tenant // oldest first
	table   policy.Table
}

// change is news of a grant.
type change struct {
	grant ledger.Grant
	ended bool
}

// New returns a swapper that knows no grants. The caller must Close it.
func New(c Config) *Swapper {
	s := &Swapper{Config: c, changed: make(chan struct{}, 1), reservations: make(chan reservation, 1)}
	s.published.Store(&Snapshot{})
	return s
}

// Close leaves the tenants their host images and their orders.
func (s *Swapper) Close() { s.images.Close() }

// Put adds or updates a grant, and ignores one that is not swappable. It waits for nothing.
func (s *Swapper) Put(grant ledger.Grant) { s.post(change{grant, false}) }

// Drop notes that a grant has ended, in the same way. What its processes hold stays counted until they exit.
func (s *Swapper) Drop(grant ledger.Grant) { s.post(change{grant, true}) }

func (s *Swapper) post(c change) {
	if !c.grant.Swappable {
		return
	}
	s.inbox.Lock()
	defer s.inbox.Unlock()
	s.inbox.changes = append(s.inbox.changes, c)
	s.notify()
}

// lock takes s.mu, and brings the tenants up to date with the ledger.
func (s *Swapper) lock() {
	s.mu.Lock()
	s.inbox.Lock()
	changes := s.inbox.changes
	s.inbox.changes = nil
	s.inbox.Unlock()
	for _, c := range changes {
		if t := s.find(c.grant.ID); t != nil {
			t.grant, t.ended = c.grant, c.ended
		} else if !c.ended {
			s.tenants = append(s.tenants, newTenant(c.grant, s.Files))
		}
	}
}

// find returns nil for a grant that has ended. The caller holds s.mu.
func (s *Swapper) find(id string) *tenant {
	if at := slices.IndexFunc(s.tenants, func(t *tenant) bool { return t.grant.ID == id && !t.ended }); at >= 0 {
		return s.tenants[at]
	}
	return nil
}

func (s *Swapper) notify() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// Run gives orders until ctx ends. Every grant of the ledger must have been put before.
func (s *Swapper) Run(ctx context.Context) {
	var helpers sync.WaitGroup
	defer helpers.Wait()
	helpers.Go(func() { s.reserveUnswappable(ctx) })
	helpers.Go(func() { wait.Every(ctx, idlePeriod, s.images.Sweep) })

	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.changed:
		case <-timer.C:
		}
		if again := s.pass(); again > 0 {
			timer.Reset(again)
		}
	}
}

// pass makes one decision, and returns how soon to make the next, or zero if there is no need.
func (s *Swapper) pass() (again time.Duration) {
	hostBytes, hostTotal := s.images.Usage()
	s.lock()
	defer s.mu.Unlock()
	now, regions := clock{time.Now(), process.Monotonic()}, s.regions()
	for _, t := range s.tenants {
		t.read(now, s.Files, hostBytes[t.grant.ID])
	}
	s.tenants = slices.DeleteFunc(s.tenants, (*tenant).isGone)
	views := make([]policy.Tenant, len(s.tenants))
	for i, t := range s.tenants {
		views[i] = t.view
	}

	if len(s.tenants) > 0 || hostTotal > 0 {
		again = idlePeriod
	}
	for i, decision := range s.table.Decide(now.Time, regions, views) {
		t := s.tenants[i]
		s.askForUnswappable(now.Time, t)
		if decision.Stuck && !t.decision.Stuck {
			s.Log.Warn("a tenant is not giving up its GPU memory", "grant", t.grant.ID, "cause", t.stuckCause())
		}
		if t.order(decision, s.Files) {
			s.notify() // a lowered limit frees room only once the tenant's figures have been read after it
		}
		if decision.Short || decision.Owing || t.view.Waiting {
			again = busyPeriod
		}
	}
	s.publish(now.Time, regions, hostTotal)
	return again
}

// regions returns what the tenants may have of each device. The caller holds s.mu.
func (s *Swapper) regions() map[string]uint64 {
	host := placement.Host{Offers: s.Offers()}
	for _, t := range s.tenants {
		if !t.ended {
			host.Grants = append(host.Grants, t.grant)
		}
	}
	return host.SwapRegions()
}
