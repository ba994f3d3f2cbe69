// Package hypervisor is the one daemon on a host that owns its grants. It is not in a tenant's path: tenants keep
// running, within their limits, while it is down.
//
// This package only wires the components under internal/ together. Data flows one way among them: from the
// inventory of devices, through the enforcer's samples, to the allocator and accounting, and from all of those to
// the status. docs/internals/architecture.md has the picture.
package hypervisor

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/accounting"
	"github.com/prorata-gpu/prorata/hypervisor/internal/allocator"
	"github.com/prorata-gpu/prorata/hypervisor/internal/cgrouplimit"
	"github.com/prorata-gpu/prorata/hypervisor/internal/control"
	"github.com/prorata-gpu/prorata/hypervisor/internal/enforcer"
	"github.com/prorata-gpu/prorata/hypervisor/internal/grantdir"
	"github.com/prorata-gpu/prorata/hypervisor/internal/inventory"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/nomadsync"
	"github.com/prorata-gpu/prorata/hypervisor/internal/partition"
	"github.com/prorata-gpu/prorata/hypervisor/internal/preemption"
	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
	"github.com/prorata-gpu/prorata/hypervisor/internal/tenantsock"
	"github.com/prorata-gpu/prorata/hypervisor/internal/timeslice"
	"github.com/prorata-gpu/prorata/internal/base/condition"
	"github.com/prorata-gpu/prorata/internal/base/wait"
)

const (
	sweepPeriod  = 500 * time.Millisecond
	probePeriod  = time.Second
	samplePeriod = time.Second
	scanPeriod   = 10 * time.Second
)

// Hypervisor is safe for concurrent use.
type Hypervisor struct {
	// These are fixed at the start. What a reload can change is kept by the component that it is for.
	home                         *Home
	hostname, version, scheduler string
	reread                       func() (Options, error)
	ready                        func()
	log                          *slog.Logger

	inventory  *inventory.Inventory
	dirs       *grantdir.Root
	enforcer   *enforcer.Enforcer
	limiter    *cgrouplimit.Limiter
	partitions *partition.Manager
	allocator  *allocator.Allocator
	preempting preemption.Queue
	meter      *accounting.Meter
	tenants    *tenantServices
	nomad      *nomadsync.Syncer
	control    *control.Server

	socketGroup atomic.Pointer[int]
	enforcement atomic.Pointer[device.Enforcement]
	swapMemory  atomic.Uint64
	reloading   sync.Mutex
	reloadErr   condition.Condition
	// restart is cancelled when maintenance begins or ends.
	restart        context.Context
	requestRestart context.CancelFunc
}

// Open loads the grants in the state directory, and discovers the devices. The caller must Close the hypervisor.
func Open(ctx context.Context, o Options) (*Hypervisor, error) {
	if o.Home == nil {
		return nil, errors.New("hypervisor.Open: Options.Home is not set; get one from Claim")
	}
	h := &Hypervisor{
		home: o.Home, hostname: o.Hostname, version: o.Version, scheduler: o.scheduler().String(),
		reread: o.Reread, ready: o.Ready, log: cmp.Or(o.Log, slog.Default()),
	}
	h.socketGroup.Store(o.SocketGroup)
	h.enforcement.Store(&o.Enforcement)
	h.swapMemory.Store(o.SwapMemoryBytes)
	h.restart, h.requestRestart = context.WithCancel(context.Background())

	grants, err := ledger.Open(o.Home.StateDir)
	if err != nil {
		return nil, err
	}
	h.dirs, err = grantdir.NewRoot(o.Home.grantsDir, o.Preload, h.log)
	if err != nil {
		return nil, err
	}
	h.dirs.SwapPreload = o.SwapPreload
	// Directories come before devices: after a reboot, Nomad restores its tasks without waiting.
	marks, err := h.dirs.Restore(grants.State().Grants)
	if err == nil {
		err = h.openState(ctx, o, grants)
	}
	if err != nil {
		h.dirs.Close()
		return nil, err
	}
	h.connect(o, grants)
	h.warnIfSwapping()

	h.allocator.Recover(marks)
	if !h.inMaintenance() {
		h.inventory.Probe(ctx)
		h.enforcer.Pass(ctx, o.Enforcement) // before the sweep, which would miss processes that bypass the stub
		h.allocator.Sweep()
		h.limiter.Pass(ctx, h.enforcer.Sample())
		h.reconcileSlices()
	}
	h.charge() // the grants that are left have outlived the downtime, however soon they end
	for _, grant := range h.allocator.State().Grants {
		h.tenants.serve(grant)
	}
	return h, nil
}

// openState opens the components that keep files of their own in the state directory.
func (h *Hypervisor) openState(ctx context.Context, o Options, grants ledger.Reader) (err error) {
	h.inventory, err = inventory.Open(o.Home.StateDir, o.Vendors, o.policy(), h.log)
	if err != nil {
		return err
	}
	h.partitions, err = partition.Open(o.Home.StateDir, grants, h.log)
	if err != nil {
		return err
	}
	if err := h.inventory.Scan(ctx, inventory.WithEdits); err != nil {
		return err
	}
	bootID, err := process.BootID()
	if err != nil {
		return err
	}
	h.meter, err = accounting.Open(accounting.Now(), accounting.Options{
		Dir: filepath.Join(o.Home.StateDir, "usage"), Host: o.Hostname, BootID: bootID,
		Retention: o.retention(), Log: h.log,
	})
	return err
}

// connect creates the other components. Only the allocator gets the ledger itself, and the rest only read it.
func (h *Hypervisor) connect(o Options, grants *ledger.Ledger) {
	h.enforcer = enforcer.New(enforcer.Config{
		Devices: h.inventory, Grants: grants, Dirs: h.dirs, Log: h.log,
		ThreadsFile: filepath.Join(o.Home.StateDir, "threads.json"),
		OnBreach:    func(breach api.Breach) { h.meter.Breach(accounting.Now(), breach) },
	})
	h.limiter = cgrouplimit.New(cgrouplimit.Config{
		Devices: h.inventory, Grants: grants, Cgroups: cgrouplimit.HostCgroups(), GrantsOf: h.enforcer.GrantsOf,
		Rule:      func() device.Enforcement { return *h.enforcement.Load() },
		HeldBytes: func(grant ledger.Grant, at int) uint64 { return h.dirs.Usage(grant)[at].MemoryBytes },
		File:      filepath.Join(o.Home.StateDir, "cgroup-limits.json"), Log: h.log,
	})
	arbiter := timeslice.New(o.scheduler(), h.dirs, h.log)
	recorder := accounting.NewRecorder(h.meter, h.inventory, h.dirs, grants.State().Grants)
	swapper := h.newSwapper()
	h.tenants = &tenantServices{
		dirs: h.dirs, arbiter: arbiter, swapper: swapper, recorder: recorder, log: h.log,
		sockets: tenantsock.NewServer(h.measure, arbiter.Serve, swapper.Serve, recorder.Touch),
	}
	h.allocator = allocator.New(allocator.Config{
		Store: grants, Dirs: h.dirs, Devices: h.inventory, Partitions: h.partitions, Watcher: h.tenants,
		Sample: func() allocator.Sample { return h.enforcer.Sample() }, Scorer: o.scorer(), Log: h.log,
		OnResize: h.limiter.Resizing, Promises: &h.preempting,
	})
	h.nomad = nomadsync.New(o.nomadSettings(), h.allocator, h.inventory, h.log)
	h.control = control.NewServer(control.Config{
		Allocator: h.allocator, Inventory: h.inventory, Meter: h.meter, Nomad: h.nomad, Preemptor: h.newPreemptor(),
		Swapper: swapper, Status: h.Snapshot, Reload: h.Reload, SetMaintenance: h.setMaintenance,
		OnBind:      func(ctx context.Context) { h.limiter.Pass(ctx, nil) },
		TenantPaths: append([]string{o.Home.grantsDir}, o.Preload...), Log: h.log,
	})
}

// Close stops answering on the grants' sockets, and closes their files.
func (h *Hypervisor) Close() {
	h.allocator.Close()
	h.tenants.sockets.Close()
	h.tenants.swapper.Close()
	h.enforcer.Close()
	h.dirs.Close()
}

// Run serves the control API until ctx ends, and then shuts down cleanly. Grants stay as they are.
func (h *Hypervisor) Run(ctx context.Context) error {
	listener, err := control.Listen(h.home.Socket, h.socketGroup.Load())
	if err != nil {
		return err
	}
	h.log.Info("listening", "socket", h.home.Socket, "grants", len(h.allocator.State().Grants), "version", h.version)
	if h.ready != nil {
		h.ready()
	}

	ctx, stop := context.WithCancel(ctx)
	defer context.AfterFunc(h.restart, stop)()
	var loops sync.WaitGroup
	h.startLoops(ctx, &loops)
	err = h.control.Serve(ctx, listener)
	stop()
	loops.Wait()
	if h.restart.Err() != nil {
		err = errors.Join(err, ErrStartAgain)
	}

	h.charge()
	h.enforcer.SaveThreads()
	h.log.Info("stopped; tenants keep their grants", "grants", len(h.allocator.State().Grants))
	return errors.Join(err, h.meter.Save(accounting.Now()), h.allocator.Save())
}

// startLoops starts all the background work. Each loop has a goroutine of its own, so that a hung driver or a
// stalled disk blocks only the loop that waits for it.
func (h *Hypervisor) startLoops(ctx context.Context, loops *sync.WaitGroup) {
	every := func(period time.Duration, work func()) {
		loops.Go(func() { wait.Every(ctx, period, work) })
	}
	loops.Go(func() { h.tenants.arbiter.Run(ctx) })
	loops.Go(func() { h.tenants.swapper.Run(ctx) })
	loops.Go(func() { h.dirs.Run(ctx) })
	loops.Go(func() { h.nomad.Run(ctx) })
	loops.Go(func() { h.uploadUsage(ctx) })
	every(sweepPeriod, h.allocator.Sweep)
	every(samplePeriod, func() { h.meter.SaveIfDue(accounting.Now()) })
	if h.inMaintenance() {
		every(samplePeriod, h.charge)
		return
	}
	every(samplePeriod, func() {
		h.enforcer.Pass(ctx, *h.enforcement.Load())
		h.auditSwapping()
		h.charge()
	})
	every(samplePeriod, h.enforcer.SaveThreads)
	every(sweepPeriod, func() { h.limiter.Pass(ctx, h.enforcer.Sample()) })
	every(sweepPeriod, h.reconcileSlices)
	every(probePeriod, func() { h.inventory.Probe(ctx) })
	// If a rule does not fit a device that appears later, the status has a warning about it.
	every(scanPeriod, func() { _ = h.inventory.Scan(ctx, inventory.WithEdits) })
}

// measure answers a tenant's process, which always asks when it creates a context.
func (h *Hypervisor) measure(
	ctx context.Context, grant ledger.Grant, position, pid int,
) (own, siblings uint64, err error) {
	var others []int
	for _, slot := range h.tenants.dirs.Slots(grant, position) {
		if slot.PID != pid && slot.PID != 0 && !slices.Contains(others, slot.PID) {
			others = append(others, slot.PID)
		}
	}
	own, siblings, err = h.enforcer.Measure(ctx, grant.Holdings[position].UUID, pid, others...)
	h.limiter.Admit(ctx, pid)
	return own, siblings, err
}

func (h *Hypervisor) charge() {
	h.tenants.recorder.Observe(h.nomad.Billable(h.allocator.State().Grants), h.enforcer.Sample())
}

func (h *Hypervisor) reconcileSlices() { h.partitions.Reconcile(h.inventory.Snapshot().Devices...) }

func (h *Hypervisor) inMaintenance() bool { return h.inventory.Snapshot().Maintenance }
