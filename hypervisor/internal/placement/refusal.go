package placement

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
)

// noRoom says why a request does not fit the devices that it may use.
func noRoom(r Request, all candidates) error {
	var cause string
	if all.isFragmented(r) {
		cause = "enough is free in all, but it is fragmented: "
	}
	states := "this host has no devices; `prorata discover` says why"
	if len(all) > 0 {
		var parts []string
		for _, c := range all {
			parts = append(parts, c.describeFree(r))
		}
		states = strings.Join(parts, "; ")
	}
	return api.ErrNoRoom.Errorf("no room for %s: %s%s", r, cause, states)
}

func (c candidate) describeFree(r Request) string {
	switch {
	case !c.Healthy:
		return fmt.Sprintf("%s is unhealthy (%s)", c.Device, c.Problem)
	case c.Cordoned:
		return fmt.Sprintf("%s is %s", c.Device, c.CordonNotice())
	case c.Shares == 0:
		return fmt.Sprintf("%s is not shared", c.Device)
	case c.MIG != nil && r.Devices > 1:
		return fmt.Sprintf("%s is a MIG instance, which CUDA uses only alone", c.Device)
	}
	return fmt.Sprintf("%s has %d of %d shares free (%s, %g%% compute)", c.Device, c.SharesIn(c.free), c.Shares,
		bytesize.Format(c.free.MemoryBytes), math.Floor(c.free.ComputePercent()*10)/10)
}

// isFragmented reports whether the request would fit if the devices' free parts could be put together.
func (all candidates) isFragmented(r Request) bool {
	usable := all.where(func(c candidate) bool {
		return c.IsOpen() && c.isLargeEnough(r) && (c.MIG == nil || r.Devices == 1)
	})
	if len(usable) < r.Devices {
		return false
	}
	var free device.Amount
	for _, c := range usable {
		free = free.Plus(c.free)
	}
	need, count := usable[len(usable)-1].need.Amount, uint64(r.Devices)
	return free.Holds(device.Amount{MemoryBytes: count * need.MemoryBytes, Compute: count * need.Compute})
}

// noneSelected says what there is, for a request whose selector leaves nothing.
func noneSelected(s api.Selector, all candidates) error {
	var wanted, have []string
	for _, part := range []struct{ name, value string }{
		{"vendor", s.Vendor},
		{"model", s.Model},
		{"use", strings.Join(s.Use, ",")},
		{"no-use", strings.Join(s.NoUse, ",")},
	} {
		if part.value != "" {
			wanted = append(wanted, fmt.Sprintf("%s %.100q", part.name, part.value))
		}
	}
	for _, c := range all {
		have = append(have, fmt.Sprintf("%s from %s", c.Device, c.Vendor))
	}
	return api.ErrNotFound.Errorf("no device matches %s; there are: %s",
		strings.Join(wanted, " and "), strings.Join(have, ", "))
}

// blameUnmanaged adds what unmanaged processes hold to a refusal for lack of room.
func (h Host) blameUnmanaged(refusal error) error {
	if errors.Is(refusal, api.ErrNoRoom) {
		for _, warning := range h.UnmanagedWarnings() {
			refusal = fmt.Errorf("%w; %s", refusal, warning)
		}
	}
	return refusal
}

// UnmanagedWarnings tell of the unmanaged processes on the devices that are shared.
func (h Host) UnmanagedWarnings() (warnings []string) {
	for _, account := range h.Accounts() {
		bytes := account.Unmanaged.MemoryBytes
		if bytes == 0 || account.Shares == 0 {
			continue
		}
		who := "processes with no grant"
		if pids := h.Observed[account.UUID].UnmanagedPIDs; len(pids) > 0 {
			who += " (" + process.DescribePIDs(slices.Sorted(slices.Values(pids))) + ")"
		}
		outcome := "which is offered to nobody"
		if account.Whole {
			outcome = "so a task that gets the whole GPU has that much less"
		} else if bytes+account.Granted.MemoryBytes > account.MemoryBytes {
			outcome = "so its tenants may run out of memory within their limits; " +
				"stop them, or leave the card to them with ignored_gpu_ids"
		}
		warnings = append(warnings,
			fmt.Sprintf("%s hold %s of %s, %s", who, bytesize.Format(bytes), account.Device, outcome))
	}
	return warnings
}

// DeviceGone returns the error for a grant whose device has left the host.
func DeviceGone(uuid, grantID string) error {
	return api.ErrNotFound.Errorf("device %s of grant %s is no longer on this host", uuid, grantID)
}

func describeAmount(amount device.Amount) string {
	return fmt.Sprintf("%s and %.4g%% compute", bytesize.Format(amount.MemoryBytes), amount.ComputePercent())
}
