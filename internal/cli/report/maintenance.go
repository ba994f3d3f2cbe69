package report

import (
	"fmt"
	"io"
	"slices"

	"github.com/prorata-gpu/prorata/api"
)

// Reloaded prints what the devices offer after a reload, and the hypervisor's warnings.
func Reloaded(w io.Writer, devices []api.Device, warnings []string) error {
	shared, shares, swappable := 0, 0, 0
	for _, d := range devices {
		shares += d.Shares
		swappable += d.Swap.Offered
		if d.IsShared() {
			shared++
		}
	}
	var page Page
	offered := fmt.Sprint(shares, " share(s)")
	if swappable > 0 {
		offered += fmt.Sprint(" and ", swappable, " swappable share(s)")
	}
	page.Row(fmt.Sprintf("Reloaded the configuration. This host has %s, on %d of its %d device(s).",
		offered, shared, len(devices)))
	page.warnings(warnings)
	return page.Write(w)
}

// Maintenance prints whether the named devices are in maintenance mode, or the host if there are no names, and which
// tenants may still have the driver open.
func Maintenance(w io.Writer, status api.Status, names []string) error {
	var page Page
	if status.Maintenance {
		page.Row("This host is in maintenance mode: the hypervisor has closed the driver, and starts no new tenants.")
		page.Row(`To leave maintenance mode, run "prorata maintenance end".`)
		for _, d := range status.Devices {
			if !d.Healthy {
				page.Row(fmt.Sprintf("%s was unhealthy when maintenance began.", d.Device))
				page.problem(d)
			}
		}
		page.tenantsInMaintenance(status)
		return page.Write(w)
	}

	switch {
	case len(names) > 0:
		status.Devices = slices.DeleteFunc(slices.Clone(status.Devices), func(d api.Device) bool {
			return !slices.ContainsFunc(names, d.IsNamed)
		})
	case slices.ContainsFunc(status.Devices, func(d api.Device) bool { return d.Maintenance }):
		page.Row("This host has devices in maintenance mode.")
	default:
		page.Row("This host is not in maintenance mode.")
	}
	for _, d := range status.Devices {
		if d.Maintenance {
			page.Row(fmt.Sprintf("%s is in maintenance mode; to leave it, run %s.", d.Device, endCommand(d, false)))
		} else {
			page.Row(fmt.Sprintf("%s has driver version %s, and is %s.",
				d.Device, d.DriverVersion, condition(d.Offer, "")))
		}
		page.problem(d)
	}
	page.tenantsInMaintenance(status)
	page.warnings(status.Warnings)
	return page.Write(w)
}

// endCommand returns the command that takes a device out of maintenance mode, in quotes.
func endCommand(d api.Device, hostInMaintenance bool) string {
	if hostInMaintenance {
		return `"prorata maintenance end"`
	}
	return `"prorata maintenance end ` + d.CardLabel() + `"`
}

// tenantsInMaintenance lists the tenants of the devices that are in maintenance mode.
func (p *Page) tenantsInMaintenance(status api.Status) {
	inMaintenance := func(h api.Holding) bool {
		return slices.ContainsFunc(status.Devices, func(d api.Device) bool { return d.UUID == h.UUID && d.Maintenance })
	}
	grants := slices.DeleteFunc(slices.Clone(status.Grants), func(grant api.Grant) bool {
		return !status.Maintenance && !slices.ContainsFunc(grant.Devices, inMaintenance)
	})
	if len(grants) > 0 {
		p.Row()
		p.Row("These tenants may still have the driver open. Stop them before you unload it or reset their GPU.")
		p.Row()
		p.Row("GRANT", "TENANT")
	}
	for _, grant := range grants {
		p.Row(grant.ID, tenant(grant))
	}
}
