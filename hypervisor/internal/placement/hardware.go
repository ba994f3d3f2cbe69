package placement

import (
	"errors"
	"slices"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
)

// byHardwareRules narrows the devices that a request has selected to those that the hardware allows, before any
// strategy chooses.
func (all candidates) byHardwareRules(r Request) (candidates, error) {
	all = all.ofOneVendor()
	if len(all) == 0 || all[0].HasStub() {
		return all, nil
	}
	sized := all.where(func(c candidate) bool { return c.sizeErr == nil })
	if len(sized) == 0 {
		return nil, api.ErrInvalid.Errorf("%v", all[0].sizeErr)
	}
	if first := sized[0]; r.Devices == 1 && (first.need.Template.Name != "" || first.Ring == nil) {
		return sized, nil
	}
	return sized.wholeTogether(r)
}

// ofOneVendor leaves no vendor to chance, since a binary is built for one. A request that has not selected one
// gets a GPU, if the host shares any.
func (all candidates) ofOneVendor() candidates {
	if len(all) == 0 {
		return nil
	}
	at := slices.IndexFunc(all, func(c candidate) bool { return c.Shares > 0 && c.HasStub() })
	if at < 0 {
		at = max(slices.IndexFunc(all, func(c candidate) bool { return c.Shares > 0 }), 0)
	}
	return all.where(func(c candidate) bool { return c.Vendor == all[at].Vendor })
}

// wholeTogether returns devices of one model, and where that model has rings just the ones to take.
func (all candidates) wholeTogether(r Request) (candidates, error) {
	var scatteredErr error
	tried := map[string]bool{}
	for _, first := range all {
		if tried[first.Model] {
			continue
		}
		tried[first.Model] = true
		free := all.where(func(c candidate) bool { return c.Model == first.Model && c.hasRoom(r) })
		if len(free) < r.Devices {
			continue
		}
		if first.Ring == nil {
			return free, nil
		}
		chosen, err := free.inOneRing(r.Devices)
		if !errors.Is(err, device.ErrScattered) {
			return chosen, nil
		}
		scatteredErr = err
	}
	if scatteredErr != nil {
		return nil, api.ErrNoRoom.Errorf("insufficient capacity for %d whole devices: %v", r.Devices, scatteredErr)
	}
	// None will be chosen, and the refusal says what is free of these.
	return all.where(func(c candidate) bool { return c.Model == all[0].Model }), nil
}

func (all candidates) inOneRing(count int) (candidates, error) {
	devices := make([]device.Device, len(all))
	for i, c := range all {
		devices[i] = c.Device
	}
	chosen, err := device.Together(devices, count)
	return all.where(func(c candidate) bool {
		return slices.ContainsFunc(chosen, func(d device.Device) bool { return d.UUID == c.UUID })
	}), err
}
