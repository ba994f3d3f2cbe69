package accounting

import (
	"cmp"
	"sync"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/enforcer"
	"github.com/prorata-gpu/prorata/hypervisor/internal/grantdir"
	"github.com/prorata-gpu/prorata/hypervisor/internal/inventory"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
)

// Now reads both clocks.
func Now() Instant { return Instant{time.Now(), process.Uptime()} }

// Recorder turns grants and the enforcer's samples into the meter's. It is safe for concurrent use, with at most
// one Observe at a time.
type Recorder struct {
	meter     *Meter
	devices   inventory.Reader
	dirs      *grantdir.Root
	presences sync.Map // of *presence, by the ID of an active grant
}

// NewRecorder resumes the grants that the host has at its start. It needs the first scan, which finds the prices.
func NewRecorder(meter *Meter, devices inventory.Reader, dirs *grantdir.Root, grants []ledger.Grant) *Recorder {
	r := &Recorder{meter: meter, devices: devices, dirs: dirs}
	var samples []Sample
	for _, grant := range grants {
		samples = append(samples, sampleOf(grant, devices.Snapshot().Devices))
		r.presences.Store(grant.ID, &presence{})
		r.Touch(grant.ID) // its processes may have run while no hypervisor did
	}
	meter.Resume(samples)
	return r
}

// Start records a new grant, with its request and the reason for its placement.
func (r *Recorder) Start(grant ledger.Grant, asked, placed string) {
	sample := sampleOf(grant, r.devices.Snapshot().Devices)
	sample.Asked, sample.Placed = asked, placed
	r.presences.Store(grant.ID, &presence{})
	r.meter.Begin(Now(), sample)
}

// Touch notes that one of a grant's processes has contacted the hypervisor.
func (r *Recorder) Touch(grantID string) {
	if p := r.presenceOf(grantID); p != nil {
		p.touched.Store(true)
	}
}

// presenceOf returns nil for a grant that has ended.
func (r *Recorder) presenceOf(grantID string) *presence {
	found, _ := r.presences.Load(grantID)
	p, _ := found.(*presence)
	return p
}

// End records the end of a grant, with the last counts of its processes.
func (r *Recorder) End(grant ledger.Grant, reason string, final []grantdir.Usage) {
	sample := sampleOf(grant, r.devices.Snapshot().Devices)
	sample.Readings = make([]Reading, len(grant.Holdings))
	addCounters(&sample, grant, final)
	r.meter.End(Now(), sample, reason)
	r.presences.Delete(grant.ID)
}

// Observe charges the grants until now. A grant that is left out is charged for the gap when it is next observed.
func (r *Recorder) Observe(grants []ledger.Grant, seen enforcer.Sample) {
	now, devices := Now(), r.devices.Snapshot().Devices
	type tenantOnDevice struct{ firstGrant, uuid string }
	credited := map[tenantOnDevice]bool{} // a tenant's time on a device goes to the oldest of its grants there
	for _, grant := range grants {
		sample := sampleOf(grant, devices)
		var listed, fresh bool
		for _, holding := range grant.Holdings {
			onDevice := seen[holding.UUID]
			tenant := onDevice.TenantOf(grant.ID)
			if len(tenant.Holders) > 0 {
				sample.Standby = false // Nomad may not have said yet that the task runs again
				key := tenantOnDevice{tenant.Grants[0], holding.UUID}
				if credited[key] {
					tenant.Holders = nil
				}
				credited[key] = true
			}
			d, _ := devices.Find(holding.UUID)
			sample.Readings = append(sample.Readings, readingOf(holding, tenant, onDevice.Activity, d.Reading))
			if tenant.UsedBytes > 0 || onDevice.UnattributedBytes > 0 {
				listed, fresh = true, fresh || !onDevice.Skipped
			}
		}
		if p := r.presenceOf(grant.ID); p != nil && p.observe(listed, fresh) {
			addCounters(&sample, grant, r.dirs.Usage(grant))
		}
		r.meter.Observe(now, sample)
	}
}

// sampleOf returns a grant's names and terms.
func sampleOf(grant ledger.Grant, devices inventory.Devices) Sample {
	described := grant.Describe()
	story := api.Story{ID: grant.ID, Created: grant.Created, Tenant: described.Tenant(), Warnings: described.Warnings}
	if grant.Container != nil {
		story.ContainerID = grant.Container.ID
	}
	if grant.Nomad != nil {
		story.Meta = grant.Nomad.Meta.Labels
		if ids := grant.Nomad.ShareIDs; len(ids) > 0 {
			story.ShareID = ids[0]
		}
	}
	if p := grant.Process; p != nil {
		story.Owner = api.Owner{PID: p.PID, UID: p.UID}
	}
	for _, holding := range grant.Holdings {
		entry := api.StoryDevice{
			Terms:               api.Terms{UUID: holding.UUID},
			MemoryBytes:         holding.Allowed().MemoryBytes,
			ComputePercent:      holding.ComputePercent(),
			ComputeLimitPercent: holding.ComputeLimitPercent(),
			Whole:               holding.Whole,
		}
		if d, _ := devices.Find(holding.UUID); d.IsShared() {
			entry.Label, entry.Terms, entry.Requested = d.Label(), termsOf(holding, d.Offer), requestOf(grant, d.Offer)
		}
		story.Devices = append(story.Devices, entry)
	}
	return Sample{Story: story, Standby: grant.OnStandby()}
}

func requestOf(grant ledger.Grant, offer device.Offer) api.Size {
	asked := grant.Requested
	size := api.Size{MemoryBytes: asked.MemoryBytes, ComputePercent: asked.ComputePercent, TFLOPS: asked.TFLOPS}
	if size.TFLOPS > 0 {
		size.DeviceTFLOPS = offer.TFLOPS
	}
	return size
}

func termsOf(holding ledger.Holding, offer device.Offer) api.Terms {
	terms := api.Terms{
		UUID: holding.UUID, Model: offer.Model, CostPerHour: offer.CostPerHour,
		Shares:       offer.Worth(holding.Amount),
		DeviceShares: offer.TotalShares(), ShareBytes: offer.ShareBytes,
	}
	if holding.Size != nil {
		terms.Shares = float64(holding.Size.Shares)
	}
	if factor := holding.Swap.Factor; factor > 0 {
		// Only a part of its memory is guaranteed, but all of its compute. The rule's factor may have changed since.
		memory := offer.Worth(device.Amount{MemoryBytes: holding.MemoryBytes}) / factor
		terms.Shares = max(memory, offer.Worth(device.Amount{Compute: holding.Compute}))
		terms.SwapFactor, terms.SwapRegionShares = factor, offer.Swap.Shares
	}
	return terms
}

// readingOf returns the driver's view of a holding. A holding of a whole device gets all of the device's usage.
func readingOf(
	holding ledger.Holding, tenant enforcer.Tenant, activity map[int]device.Activity, whole device.Reading,
) Reading {
	reading := Reading{MemoryBytes: tenant.UsedBytes}
	if activity != nil {
		var sum device.Activity
		for _, holder := range tenant.Holders {
			// Some drivers sample by the host's pids, though they list processes by their own.
			own := cmp.Or(activity[holder.PID], activity[holder.DriverPID])
			sum.ComputePercent = min(sum.ComputePercent+own.ComputePercent, 100)
			sum.EncoderPercent = min(sum.EncoderPercent+own.EncoderPercent, 100)
		}
		reading.Activity = &sum
	}
	if holding.Whole && holding.Slice == nil {
		reading.MemoryBytes = whole.MemoryUsedBytes
		if activity == nil && whole.UtilizationPercent != nil {
			reading.Activity = &device.Activity{ComputePercent: float64(*whole.UtilizationPercent)}
		}
	}
	return reading
}

// addCounters adds what a grant's own processes have counted.
func addCounters(sample *Sample, grant ledger.Grant, counters []grantdir.Usage) {
	// The doctor runs out of memory on purpose, which must not show up as trouble. Any tenant could use that command
	// name, but it could also reset its own count.
	isDoctor := grant.Process != nil && grant.Process.Command == api.DoctorCommand
	for i, usage := range counters {
		r := &sample.Readings[i]
		r.MemoryBytes = max(r.MemoryBytes, usage.MemoryBytes)
		if !isDoctor {
			r.Refusals, r.NeededBytes = usage.Refusals, usage.NeededBytes
		}
		r.Metered, r.Throttled = usage.Metered, usage.Throttled
		swap := usage.Swap // its totals are the same on each device
		sample.Swap = api.SwapHistory{
			SwapIns: swap.SwapIns, SwapOuts: swap.SwapOuts, WaitSeconds: swap.Waited.Seconds(),
		}
	}
}
