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

var errNoSwapRegion = api.ErrNotFound.Errorf("the request is swappable, but no device on this host has a swap " +
	"region; set swapMemory and add swap to a deviceSharing rule in the config file, or request guaranteed memory")

// noRoom says why a request does not fit the devices that it may use.
func noRoom(r Request, all candidates) error {
	var cause string
	if all.isFragmented(r) {
		cause = "enough is free in total, but it is fragmented across devices; "
	}
	states := "this host has no devices; run \"prorata discover\" to see why"
	if len(all) > 0 {
		var parts []string
		for _, c := range all {
			parts = append(parts, c.describeFree(r))
		}
		states = strings.Join(parts, "; ")
	}
	if shared := all.shared(); len(shared) > 0 && !slices.ContainsFunc(shared, candidate.IsOpen) {
		return api.ErrNoRoom.Errorf("no device in service for %s: %s", r, states)
	}
	return api.ErrNoRoom.Errorf("insufficient capacity for %s: %s%s", r, cause, states)
}

func (all candidates) shared() candidates {
	return all.where(func(c candidate) bool { return c.Shares > 0 })
}

func (c candidate) describeFree(r Request) string {
	switch {
	case c.Maintenance:
		return fmt.Sprintf("%s is in maintenance mode", c.Device)
	case !c.Healthy:
		return fmt.Sprintf("%s is unhealthy (%s)", c.Device, c.Problem)
	case c.Cordoned:
		return fmt.Sprintf("%s is %s", c.Device, c.CordonNotice())
	case c.Shares == 0 && r.Swappable:
		return fmt.Sprintf("%s has no swap region", c.Device)
	case c.Shares == 0 && c.HasSwapRegion():
		return fmt.Sprintf("%s has only swappable shares (%s)", c.Device, c.Swap.Resource)
	case c.Shares == 0:
		return fmt.Sprintf("%s is excluded from sharing by the configuration", c.Device)
	case c.MIG != nil && r.Devices > 1:
		return fmt.Sprintf("%s is a MIG instance, which CUDA cannot use together with other devices", c.Device)
	case !c.Swappable:
		return c.describeShares(c.free, "shares")
	}
	ungranted := c.region.ungranted()
	text := c.describeShares(ungranted, "swappable shares")
	if c.free != ungranted && c.need.Amount.MemoryBytes > c.free.MemoryBytes {
		text += ", but " + c.region.describeLimit()
	}
	return text
}

func (c candidate) describeShares(free device.Amount, kind string) string {
	return fmt.Sprintf("%s has %d of %d %s free (%s, %g%% compute)", c.Device, c.SharesIn(free), c.Shares, kind,
		bytesize.Format(free.MemoryBytes), math.Floor(free.ComputePercent()*10)/10)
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
	return api.ErrNotFound.Errorf("no device matches %s; this host has: %s",
		strings.Join(wanted, " and "), strings.Join(have, ", "))
}

// explainShortage adds the memory that unmanaged processes use, and the fix, to a refusal for lack of capacity.
func (h Host) explainShortage(refusal error, r Request, all candidates) error {
	if !errors.Is(refusal, api.ErrNoRoom) {
		return refusal
	}
	for _, warning := range h.UnmanagedWarnings() {
		refusal = fmt.Errorf("%w; %s", refusal, warning)
	}
	selected := all.selection(r.Selector).ofOneVendor().shared()
	large := selected.where(func(c candidate) bool { return c.isLargeEnough(r) })
	closed := large.where(func(c candidate) bool { return !c.IsOpen() })
	switch {
	case len(selected) == 0: // each device's state is already named, and a smaller request would not help
		return refusal
	case len(large) < r.Devices && len(selected) < len(all.shared()):
		return fmt.Errorf("%w. The request selects too few devices of that size. Request less, or select others",
			refusal)
	case len(large) < r.Devices:
		return fmt.Errorf("%w. This host has too few devices of that size. Request less, or use another host", refusal)
	case len(large)-len(closed) < r.Devices:
		return fmt.Errorf("%w. Use another device or host, or %s", refusal, closed[0].howToReopen())
	}
	return fmt.Errorf("%w. Request less, or wait until capacity is released", refusal)
}

// howToReopen returns the next step in putting a device back in service.
func (c candidate) howToReopen() string {
	switch {
	case c.Maintenance:
		return fmt.Sprintf(`run "prorata maintenance end %s" when the maintenance is done`, c.CardLabel())
	case !c.Healthy:
		return fmt.Sprintf(`fix device %s: see "prorata doctor"`, c.Label())
	}
	return fmt.Sprintf(`run "prorata uncordon %s"`, c.Label())
}

// UnmanagedWarnings tell of the unmanaged processes on the devices that are shared.
func (h Host) UnmanagedWarnings() (warnings []string) {
	for _, account := range h.Accounts() {
		bytes := account.Unmanaged.MemoryBytes
		if bytes == 0 || !account.IsShared() {
			continue
		}
		who := "unmanaged processes"
		if pids := h.Observed[account.UUID].UnmanagedPIDs; len(pids) > 0 {
			who += " (" + process.DescribePIDs(slices.Sorted(slices.Values(pids))) + ")"
		}
		outcome := "which is not available to tenants"
		if account.Whole {
			outcome = "so a task that gets the whole GPU has that much less memory"
		} else if bytes+account.Granted.MemoryBytes+account.Region.neededBytes() > account.MemoryBytes {
			outcome = "so its tenants may get CUDA out-of-memory errors below their limits; " +
				"stop the processes, or exclude the GPU with ignored_gpu_ids"
		}
		warnings = append(warnings,
			fmt.Sprintf("%s are using %s on %s, %s", who, bytesize.Format(bytes), account.Device, outcome))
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
