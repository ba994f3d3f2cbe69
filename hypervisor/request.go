package hypervisor

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/grantdir"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
)

const (
	maxCommandBytes = 256
	// maxNames bounds each list of a selector.
	maxNames = 256
)

func validate(r api.Request) error {
	kinds := 0
	for _, set := range []bool{len(r.ShareIDs) > 0, r.Shares != 0, r.MemoryBytes != 0} {
		if set {
			kinds++
		}
	}
	switch {
	case kinds != 1:
		return api.ErrInvalid.Errorf("ask for exactly one of: a number of shares, an amount of memory, Nomad's share IDs")
	case r.Shares < 0 || r.Shares > device.MaxShares:
		return api.ErrInvalid.Errorf("the number of shares must be from 1 to %d", device.MaxShares)
	case r.Devices < 0 || r.Devices > grantdir.MaxDevices:
		return api.ErrInvalid.Errorf("the number of devices must be from 1 to %d", grantdir.MaxDevices)
	case r.Devices > 1 && len(r.ShareIDs) > 0:
		return api.ErrInvalid.Errorf("share IDs name one device")
	case max(len(r.Use), len(r.NoUse), strings.Count(r.Model, ",")+1) > maxNames:
		return api.ErrInvalid.Errorf("a list of devices or models may have at most %d names", maxNames)
	case len(slices.Compact(slices.Sorted(slices.Values(r.ShareIDs)))) != len(r.ShareIDs):
		return api.ErrInvalid.Errorf("a share ID is repeated")
	}
	return nil
}

func describeRequest(r api.Request) string {
	text := bytesize.Format(r.MemoryBytes)
	if r.MemoryBytes == 0 {
		text = fmt.Sprintf("%d share(s)", r.Shares+len(r.ShareIDs))
	}
	if r.ComputePercent > 0 {
		text += fmt.Sprintf(" with %g%% compute", r.ComputePercent)
	}
	if r.ComputeTFLOPS > 0 {
		text += fmt.Sprintf(" with %g TFLOPS, on a model that the catalogue knows", r.ComputeTFLOPS)
	}
	if r.Devices > 1 {
		text += fmt.Sprintf(" on each of %d devices", r.Devices)
	}
	return text
}

func describeFree(all []candidate, count int) string {
	if len(all) == 0 {
		return "this host has no devices; `prorata discover` says why"
	}
	var parts []string
	for _, c := range all {
		switch {
		case !c.Healthy:
			parts = append(parts, fmt.Sprintf("%s is unhealthy (%s)", c.Device, c.Problem))
		case c.Cordoned:
			parts = append(parts, fmt.Sprintf("%s is %s", c.Device, c.CordonNotice()))
		case c.Shares == 0:
			parts = append(parts, fmt.Sprintf("%s is not shared", c.Device))
		case c.MIG != nil && count > 1:
			parts = append(parts, fmt.Sprintf("%s is a MIG instance, which CUDA uses only alone", c.Device))
		default:
			parts = append(parts, fmt.Sprintf("%s has %d of %d shares free (%s, %g%% compute)",
				c.Device, c.SharesIn(c.free), c.Shares, bytesize.Format(c.free.MemoryBytes), math.Floor(c.free.ComputePercent()*10)/10))
		}
	}
	return strings.Join(parts, "; ")
}

// noRoom says why a request does not fit the devices that it may use.
func noRoom(r api.Request, devices []candidate) error {
	var cause string
	if isFragmented(r, devices) {
		cause = "enough is free in all, but it is fragmented: "
	}
	return api.ErrNoRoom.Errorf("no room for %s: %s%s", describeRequest(r), cause, describeFree(devices, r.Devices))
}

func isFragmented(r api.Request, devices []candidate) bool {
	var free, need device.Amount
	large := 0
	for _, c := range devices {
		if c.IsOpen() && c.couldServe(r) && (c.MIG == nil || r.Devices <= 1) {
			free, need, large = free.Plus(c.free), c.need(r), large+1
		}
	}
	count := uint64(max(r.Devices, 1))
	return uint64(large) >= count && free.Holds(device.Amount{MemoryBytes: count * need.MemoryBytes, Compute: count * need.Compute})
}

// noneSelected says what there is, for a request whose selector leaves nothing.
func noneSelected(s api.Selector, all []candidate) error {
	var wanted, have []string
	for _, part := range [][2]string{
		{"vendor", s.Vendor}, {"model", s.Model}, {"use", strings.Join(s.Use, ",")}, {"no-use", strings.Join(s.NoUse, ",")},
	} {
		if part[1] != "" {
			wanted = append(wanted, fmt.Sprintf("%s %.100q", part[0], part[1]))
		}
	}
	for _, c := range all {
		have = append(have, fmt.Sprintf("%s from %s", c.Device, c.Vendor))
	}
	return api.ErrNotFound.Errorf("no device matches %s; there are: %s", strings.Join(wanted, " and "), strings.Join(have, ", "))
}
