// Package hypervisor is the one daemon on a host that owns its grants. It is not in a tenant's
// path: tenants keep running, within their limits, while it is down.
package hypervisor

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/arbiter"
	"github.com/prorata-gpu/prorata/hypervisor/internal/deadline"
	"github.com/prorata-gpu/prorata/hypervisor/internal/grantdir"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/lostmounts"
	"github.com/prorata-gpu/prorata/hypervisor/internal/measure"
	"github.com/prorata-gpu/prorata/hypervisor/internal/meter"
	"github.com/prorata-gpu/prorata/hypervisor/internal/monitor"
	"github.com/prorata-gpu/prorata/hypervisor/internal/pluginwatch"
	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
	"github.com/prorata-gpu/prorata/hypervisor/internal/slicer"
	"github.com/prorata-gpu/prorata/hypervisor/internal/turns"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
	"github.com/prorata-gpu/prorata/scheduler"
)

const (
	sweepPeriod = 500 * time.Millisecond
	probePeriod = time.Second
	watchPeriod = time.Second
	scanPeriod  = 10 * time.Second
	mountPeriod = 5 * time.Second
)

// Scheduler is a policy for the turns on a card.
type Scheduler = turns.Policy

// ParseScheduler reads fair, fifo or mlfq, in any letter case.
func ParseScheduler(name string) (Scheduler, error) {
	return turns.ParsePolicy(name)
}

// Options configures a hypervisor.
type Options struct {
	Home *Home
	// SocketGroup, if set, may use the control socket besides root and the hypervisor's own user.
	SocketGroup *int
	// Preload has the absolute paths of the libraries that tenants preload.
	Preload []string
	Vendors []device.Vendor
	Policy  device.Policy
	// Enforcement is for tenants that go round the stub.
	Enforcement device.Enforcement
	// Strategy chooses devices for requests that name none. Nil means the fragmentation-aware one.
	Strategy scheduler.Strategy
	// Scheduler orders the tenants of a busy card. Nil means the fair one.
	Scheduler Scheduler
	// MaxQoS bounds what Nomad's tasks may ask for.
	MaxQoS device.QoSCeilings
	// Retention is how long usage is kept; zero means 92 days. MetaKeys are recorded with it.
	Retention time.Duration
	MetaKeys  []string
	// Nomad is nil on a host with no access to Nomad's API.
	Nomad *nomadclient.Node
	// RescheduleAfter, if set, is how long a device may be out of order before its tasks are moved.
	RescheduleAfter *time.Duration
	// Reread gives the options for a reload. Of those, Home, Preload, Strategy, Scheduler and the ones
	// from here on are not used.
	Reread func() (Options, error)
	// Ready, if set, is called when the control socket listens.
	Ready             func()
	Hostname, Version string
	Log               *slog.Logger
}

// Hypervisor is safe for concurrent use.
type Hypervisor struct {
	options     Options // as at the start; see settings
	current     atomic.Pointer[Options]
	reloading   sync.Mutex
	maintenance bool
	halt        context.CancelCauseFunc // ends Run

	log     *slog.Logger
	devices *monitor.Monitor
	slices  *slicer.Keeper
	folders grantdir.Root
	sockets *measure.Server
	arbiter *arbiter.Arbiter
	meter   *meter.Meter
	mounts  *lostmounts.Watcher
	plugins pluginwatch.Callers
	opened  time.Time
	watched map[string]*watched // by device; only look uses it
	proofs  deadline.Calls
	keepers process.Watch

	mu          sync.Mutex // never held during a call to a vendor or to Nomad
	ledger      *ledger.Ledger
	scorer      scheduler.Scorer
	cordons     cordons
	ledgerError error               // why the last flush failed
	nomadError  error               // why finished tasks may go unnoticed
	refollow    func()              // has Nomad's follower take up new settings
	reloadError error               // why the last reload was refused
	moveError   error               // why a task is still on a failed device
	claims      []nomadclient.Claim // of the last listing
	found       map[string]findings
	ended       recent[ledger.Grant] // by which their processes are still known
	kills       recent[api.Breach]
	actions     map[string]actions // by device
	meterError  error              // why the last save failed
}

// Open takes up the grants in the state folder, and discovers the devices. The caller must Close
// the hypervisor.
func Open(ctx context.Context, options Options) (*Hypervisor, error) {
	h := &Hypervisor{
		options:    options,
		log:        options.Log,
		refollow:   func() {},
		mounts:     lostmounts.New(options.Log),
		watched:    map[string]*watched{},
		nomadError: errNoNomadAccess,
	}
	if options.Nomad != nil {
		h.nomadError = errors.New("its API has not answered yet")
	}
	if options.Scheduler == nil {
		h.options.Scheduler = turns.Fair{}
	}
	h.current.Store(&options)
	err := h.openMonitor()
	if err != nil {
		return nil, err
	}
	if h.ledger, err = ledger.Open(options.Home.StateDir); err != nil {
		return nil, err
	}
	if h.folders, err = grantdir.NewRoot(options.Home.grantsDir, options.Preload); err != nil {
		return nil, err
	}
	if err := h.openPlacement(); err != nil {
		return nil, err
	}
	h.arbiter = arbiter.New(h.options.Scheduler, h.folders, h.log)
	h.sockets = measure.NewServer(h.measure, h.arbiter.Serve)
	// Folders come before devices: after a reboot, Nomad restores its tasks without waiting.
	if err := h.folders.Restore(h.ledger.Grants()); err != nil {
		return nil, err
	}
	if err := h.devices.Scan(ctx, true); err != nil {
		return nil, err
	}
	if err := h.openMeter(); err != nil {
		return nil, err
	}
	// It may end grants, which the meter records.
	if err := h.openSlices(); err != nil {
		return nil, err
	}
	if !h.maintenance {
		h.devices.Probe(ctx)
		h.look(ctx) // before the sweep, which would miss processes that go round the stub
		h.sweep()
		h.tendSlices()
	}
	for _, grant := range h.grants() {
		h.openSocket(grant)
	}
	return h, nil
}

// Close stops answering on the grants' sockets.
func (h *Hypervisor) Close() {
	h.sockets.Close()
	h.keepers.Exited(nil)
}

// Run serves the control API until ctx ends, and then shuts down cleanly. Grants stay as they are.
func (h *Hypervisor) Run(ctx context.Context) error {
	listener, err := listen(ctx, h.options.Home.Socket, h.options.SocketGroup)
	if err != nil {
		return err
	}
	h.log.Info("listening", "socket", h.options.Home.Socket, "grants", len(h.grants()), "version", h.options.Version)
	if h.options.Ready != nil {
		h.options.Ready()
	}

	ctx, h.halt = context.WithCancelCause(ctx)
	var tasks sync.WaitGroup
	tasks.Go(func() { h.arbiter.Run(ctx) })
	tasks.Go(func() { every(ctx, sweepPeriod, h.sweep) })
	tasks.Go(func() { every(ctx, watchPeriod, h.saveMeter) })
	tasks.Go(func() { h.followNomad(ctx) })
	if h.maintenance {
		tasks.Go(func() { every(ctx, watchPeriod, h.observe) })
	} else {
		tasks.Go(func() { every(ctx, watchPeriod, func() { h.look(ctx); h.observe() }) })
		tasks.Go(func() { every(ctx, sweepPeriod, h.tendSlices) })
		tasks.Go(func() { every(ctx, probePeriod, func() { h.devices.Probe(ctx) }) })
		tasks.Go(func() {
			// A rule that does not fit a device which turns up later is among the status's warnings.
			every(ctx, scanPeriod, func() { _ = h.devices.Scan(ctx, true) })
		})
		tasks.Go(func() { h.rescheduleFailed(ctx) })
		tasks.Go(func() {
			every(ctx, mountPeriod, func() { h.mounts.Check(ctx, h.grants(), replacerOf(h.settings().Nomad)) })
		})
	}
	err = h.serve(ctx, listener)
	if h.halt(nil); errors.Is(context.Cause(ctx), ErrStartAgain) {
		err = errors.Join(err, ErrStartAgain)
	}
	tasks.Wait()
	h.observe()
	err = errors.Join(err, h.meter.Save(time.Now()))

	h.mu.Lock()
	defer h.mu.Unlock()
	h.log.Info("stopped; tenants keep their grants", "grants", len(h.ledger.Grants()))
	return errors.Join(err, h.ledger.Flush())
}

// every calls work after each pause of a period, until ctx ends.
func every(ctx context.Context, period time.Duration, work func()) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(period):
			work()
		}
	}
}

func (h *Hypervisor) grants() []ledger.Grant {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.ledger.Grants()
}

// Discover returns what a hypervisor with these vendors and this policy would offer, and what it
// would warn of. It needs no state and changes nothing.
func Discover(ctx context.Context, vendors []device.Vendor, policy device.Policy) (offers []device.Offer, warnings []string, err error) {
	devices := monitor.New(vendors, policy, slog.New(slog.DiscardHandler))
	if err := devices.Scan(ctx, false); err != nil {
		return nil, nil, err
	}
	devices.Probe(ctx)
	offers = []device.Offer{}
	for _, entry := range devices.Entries() {
		offers = append(offers, entry.Offer)
	}
	return offers, devices.Warnings(), ctx.Err()
}
