package inventory

import "github.com/prorata-gpu/prorata/device"

// fitSwapMemory keeps the swappable shares on offer within the host RAM for swapping. An excess is a rule error, which
// stops a start or a reload. Where a device that has appeared later causes it, that device gets no shares.
func (r *scanResult) fitSwapMemory(policy device.Policy, previous Devices) {
	err := policy.CheckSwapMemory(r.devices.Offers())
	if err == nil {
		return
	}
	r.ruleErrs = append(r.ruleErrs, err)
	for i := range r.devices {
		d := &r.devices[i]
		if old, _ := previous.Find(d.UUID); d.HasSwapRegion() && !old.HasSwapRegion() {
			d.Sharing = device.Sharing{}
		}
	}
}
