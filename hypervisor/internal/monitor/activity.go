package monitor

import (
	"context"
	"errors"
	"time"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/deadline"
)

// Activity returns who has kept a device busy since a moment. A device has at most one call at a time.
func (m *Monitor) Activity(ctx context.Context, uuid string, since time.Time) (map[int]device.Activity, error) {
	entry, err := m.entry(uuid)
	if err != nil {
		return nil, err
	}
	reader, ok := entry.vendor.(device.ActivityReader)
	if !ok {
		return nil, errors.ErrUnsupported
	}
	return deadline.Within(ctx, &m.calls, "activity "+uuid, countLimit, func() (map[int]device.Activity, error) {
		return reader.Activity(entry.Device, since)
	})
}
