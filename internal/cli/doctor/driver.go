package doctor

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
)

// checkDriver uses the hypervisor's view of the devices if it is running, because its configuration may differ.
func (h Host) checkDriver(ctx context.Context, status *api.Status, statusErr error) []Finding {
	if errors.Is(statusErr, api.ErrForbidden) {
		return single(skip(needsHypervisor))
	}
	if status != nil && status.Maintenance {
		return hostInMaintenance(status.Devices)
	}
	if status != nil {
		var offers []device.Offer
		for _, d := range status.Devices {
			offers = append(offers, d.Offer)
		}
		return append(evaluateDevices(offers, status.Warnings), toleratedFaults(status.Devices)...)
	}
	if h.ConfigError != nil {
		return single(skip(needsConfig))
	}
	found, err := h.Discover(ctx)
	if err != nil {
		return single(failure("%v", err).fix(`correct the config file, then check it with "prorata discover"`))
	}
	findings := evaluateDevices(found.Devices, found.Warnings)
	if len(found.Devices) > 0 {
		for _, text := range found.Warnings {
			findings = append(findings, warning("%s", text).
				fix(`check the device with nvidia-smi or "npu-smi info", and see dmesg`))
		}
	}
	return findings
}

// toleratedFaults returns a warning for each fault that leaves its device in service.
func toleratedFaults(devices []api.Device) (findings []Finding) {
	for _, d := range devices {
		if !d.IsShared() || d.Reading.Health == nil {
			continue
		}
		for _, fault := range d.Reading.Health.Faults {
			if fault.Overridden {
				findings = append(findings, warning("%s has a fault that was cleared with --force: %s",
					d.Device, fault.Message).fix("%s", fault.Fix))
			} else if fault.Impact == device.ImpactNone {
				findings = append(findings, warning("%s: %s", d.Device, fault.Message).fix("%s", fault.Fix))
			}
		}
	}
	return findings
}

func hostInMaintenance(devices []api.Device) []Finding {
	const fix = "prorata maintenance end"
	findings := single(failure("the host is in maintenance mode, so no GPU task can start").fix(fix))
	for _, d := range devices {
		if !d.Healthy {
			findings = append(findings,
				warning("%s is in maintenance mode%s", d.Device, knownProblem(d.Offer)).fix(fix))
		}
	}
	return findings
}

// knownProblem ends a sentence about a device in maintenance mode.
func knownProblem(offer device.Offer) string {
	if offer.Healthy {
		return ""
	}
	return ", and was unhealthy when that began: " + offer.Problem
}

func evaluateDevices(offers []device.Offer, warnings []string) (findings []Finding) {
	if len(offers) == 0 {
		return single(failure("%s", strings.Join(append([]string{"no GPU or NPU was found"}, warnings...), "; ")).
			fix(`install and load the vendor's driver, and check that nvidia-smi or "npu-smi info" works; ` +
				"if the driver is not installed under /, set driverRoot or ascendDriverRoot"))
	}
	var drivers []string
	var sharing, cordoned int
	for _, offer := range offers {
		if driver := offer.Vendor + " " + offer.DriverVersion; !slices.Contains(drivers, driver) {
			drivers = append(drivers, driver)
		}
		switch {
		case !offer.IsShared():
			continue
		case offer.Maintenance:
			findings = append(findings, warning("%s is in maintenance mode%s", offer.Device, knownProblem(offer)).
				fix("prorata maintenance end %s", offer.CardLabel()))
			cordoned++
		case !offer.Healthy && offer.Fix != "":
			problem := strings.TrimSuffix(offer.Problem, "; "+offer.Fix)
			findings = append(findings, failure("%s is unhealthy: %s", offer.Device, problem).fix("%s", offer.Fix))
		case !offer.Healthy:
			findings = append(findings, failure("%s is unhealthy: %s", offer.Device, offer.Problem).
				fix("see dmesg; stop the device's tenants, then reset it or reboot"))
		case offer.Cordoned:
			findings = append(findings, warning("%s is %s", offer.Device, offer.CordonNotice()).
				fix("prorata uncordon %s", offer.Label()))
			cordoned++
		}
		sharing++
	}
	if sharing == 0 {
		return single(failure("none of the %d device(s) is shared", len(offers)).
			fix("add a deviceSharing rule that matches a device and leaves some shares unreserved; " +
				`"prorata discover" lists the UUIDs and models; then run "prorata reload"`))
	}
	if cordoned == sharing {
		findings = append(findings, failure("every shared device is cordoned, so no GPU task can start").
			fix(`uncordon at least one with "prorata uncordon DEVICE"`))
	}
	return orDefault(findings, pass("%s: %d device(s), of which %d shared and healthy",
		strings.Join(drivers, ", "), len(offers), sharing))
}
