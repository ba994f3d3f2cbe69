// Package nomadsync keeps Nomad's grants in step with the node's allocations. It matches each grant with its task,
// applies that task's meta, ends the grant when the task is over, and has Nomad replace tasks that have lost their
// device.
//
// Only Nomad's word ends a grant. ACLs filter a listing silently, so what a listing lacks proves nothing by itself.
package nomadsync

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/inventory"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/internal/base/condition"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

// matchTimeout is ample for a new grant's allocation to show in a listing.
const matchTimeout = 30 * time.Second

var (
	errNoAccess    = errors.New("no Nomad address is configured; set nomad.address in the config file, or NOMAD_ADDR")
	errNotAnswered = errors.New("the Nomad agent has not responded yet")
)

// Settings are what a reload can change.
type Settings struct {
	// Node is nil on a host with no access to Nomad's API.
	Node     *nomadclient.Node
	MaxQoS   device.QoSCeilings
	MetaKeys []string
	// RescheduleAfter, if set, is how long a device may be unhealthy before its tasks are moved.
	RescheduleAfter *time.Duration
}

// Grants is the allocator, as far as Nomad has a say.
type Grants interface {
	ledger.Reader
	InUse(ledger.Grant) bool
	UpdateIf(matches func(ledger.Grant) bool, edit func(*ledger.Grant))
	EndIf(reason string, matches func(ledger.Grant) bool)
	Save() error
}

// Syncer is safe for concurrent use.
type Syncer struct {
	grants  Grants
	devices inventory.Reader
	log     *slog.Logger
	started time.Time

	settings     atomic.Pointer[Settings]
	reconfigured chan struct{}
	listing      atomic.Pointer[listing]
	// watchErr says why finished tasks may go unnoticed, and moveErr why a task is still on a failed device.
	watchErr, moveErr condition.Condition
	lostMounts        atomic.Pointer[map[string]string] // warnings, by grant ID
}

// New returns a syncer that has not yet heard from Nomad.
func New(settings Settings, grants Grants, devices inventory.Reader, log *slog.Logger) *Syncer {
	s := &Syncer{grants: grants, devices: devices, log: log, started: time.Now(), reconfigured: make(chan struct{}, 1)}
	s.settings.Store(&settings)
	s.listing.Store(new(listing))
	s.lostMounts.Store(new(map[string]string))
	s.watchErr.Set(errNoAccess)
	if settings.Node != nil {
		s.watchErr.Set(errNotAnswered)
	}
	return s
}

// Configure replaces the settings, and has Run start over with them.
func (s *Syncer) Configure(settings Settings) {
	s.settings.Store(&settings)
	select {
	case s.reconfigured <- struct{}{}:
	default: // Run has yet to notice the last change
	}
}

// Settings returns the current ones.
func (s *Syncer) Settings() Settings { return *s.settings.Load() }

// Run does all the syncer's work until ctx ends. During maintenance it moves no task.
func (s *Syncer) Run(ctx context.Context) {
	var tasks sync.WaitGroup
	tasks.Go(func() { s.watchEachNode(ctx) })
	tasks.Go(func() { s.endPurged(ctx) })
	if !s.devices.Snapshot().Maintenance {
		tasks.Go(func() { s.rescheduleFailed(ctx) })
		tasks.Go(func() { s.replaceLostMounts(ctx) })
	}
	tasks.Wait()
}

// Following reports whether the node's allocations can be read.
func (s *Syncer) Following() bool { return s.watchErr.Err() == nil }

// Billable leaves out the grants of which Nomad may yet say whose they are, or that they ended while no hypervisor
// ran.
func (s *Syncer) Billable(grants []ledger.Grant) []ledger.Grant {
	watchErr := s.watchErr.Err()
	if errors.Is(watchErr, errNoAccess) {
		return grants
	}
	connecting := watchErr != nil && time.Since(s.started) < matchTimeout
	return slices.DeleteFunc(slices.Clone(grants), func(g ledger.Grant) bool {
		return g.Nomad != nil && (connecting || g.Nomad.Task.IsZero() && time.Since(g.Created) < matchTimeout)
	})
}
