package enforcer

import (
	"slices"

	"github.com/prorata-gpu/prorata/device"
)

const (
	// settlingPasses follow every change and are never skipped, since a charge for untracked memory and an
	// unmanaged process each take two samples.
	settlingPasses = 3
	// After those, an idle device is sampled in one pass of idleStride.
	idleStride = 10
)

// idleTracker spares the driver and the grants' files while nothing happens on a device.
type idleTracker struct {
	usedBytes uint64
	revision  uint64
	// idlePasses counts those for which the device has been idle, with the same memory in use and the same grants.
	idlePasses int
}

// canSkip is called once in each pass, and reports whether that pass may leave the device out.
func (t *idleTracker) canSkip(reading device.Reading, revision uint64, last DeviceSample, failing bool) bool {
	idle := reading.UtilizationPercent != nil && *reading.UtilizationPercent == 0
	for _, activity := range last.Activity {
		idle = idle && activity == device.Activity{}
	}
	changed := reading.MemoryUsedBytes != t.usedBytes || revision != t.revision
	t.usedBytes, t.revision = reading.MemoryUsedBytes, revision

	t.idlePasses++
	if !idle || changed || failing || slices.ContainsFunc(last.Tenants, Tenant.isOverLimit) {
		t.idlePasses = 0
	}
	return t.idlePasses > settlingPasses && t.idlePasses%idleStride != 0
}
