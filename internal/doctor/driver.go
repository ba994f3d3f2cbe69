package doctor

import (
	"context"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
)

// checkDriver takes the hypervisor's word where it can, which may have other settings than ours.
func (h Host) checkDriver(ctx context.Context, status *api.Status) []Finding {
	if status != nil && status.Maintenance {
		return only(warning("the host is in maintenance, so the hypervisor has let go of the driver").mend("prorata maintenance end"))
	}
	if status != nil {
		var offers []device.Offer
		for _, d := range status.Devices {
			offers = append(offers, d.Offer)
		}
		return judgeDevices(offers, status.Warnings)
	}
	if h.ConfigError != nil {
		return only(skip("it needs the settings"))
	}
	found, err := h.Discover(ctx)
	if err != nil {
		return only(failure("%v", err).mend("correct the settings until `prorata discover` lists the devices"))
	}
	findings := judgeDevices(found.Devices, found.Warnings)
	if len(found.Devices) > 0 {
		for _, text := range found.Warnings {
			findings = append(findings, warning("%s", text).mend("see what nvidia-smi or `npu-smi info`, and dmesg, say of it"))
		}
	}
	return findings
}

func judgeDevices(offers []device.Offer, warnings []string) (findings []Finding) {
	if len(offers) == 0 {
		return only(failure("%s", strings.Join(append([]string{"there is no device"}, warnings...), "; ")).
			mend("install and load the vendor's driver, until nvidia-smi or `npu-smi info` works; if it is not under /, set driverRoot or ascendDriverRoot"))
	}
	var drivers []string
	var sharing int
	for _, offer := range offers {
		if driver := offer.Vendor + " " + offer.DriverVersion; !slices.Contains(drivers, driver) {
			drivers = append(drivers, driver)
		}
		switch {
		case offer.Shares == 0:
			continue
		case !offer.Healthy:
			findings = append(findings, failure("%s is unhealthy: %s", offer.Device, offer.Problem).
				mend("see dmesg; end its tenants, and reset the card or reboot"))
		case offer.Cordoned:
			findings = append(findings, warning("%s is %s", offer.Device, offer.CordonNotice()).mend("prorata uncordon %s", offer.Label()))
		}
		sharing++
	}
	if sharing == 0 {
		return only(failure("none of the %d device(s) is shared", len(offers)).
			mend("make a rule of deviceSharing match; `prorata discover --json` has their UUIDs and models"))
	}
	return orElse(findings, pass("%s: %d device(s), of which %d shared and healthy", strings.Join(drivers, ", "), len(offers), sharing))
}
