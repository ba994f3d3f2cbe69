package report

import (
	"fmt"
	"io"

	"github.com/prorata-gpu/prorata/api"
)

// Reloaded prints what the devices offer after a reload, and the hypervisor's warnings.
func Reloaded(w io.Writer, devices []api.Device, warnings []string) error {
	shared, shares := 0, 0
	for _, d := range devices {
		shares += d.Shares
		if d.Shares > 0 {
			shared++
		}
	}
	var page Page
	page.Row(fmt.Sprintf("Reloaded the configuration. This host has %d share(s), on %d of its %d device(s).",
		shares, shared, len(devices)))
	page.warnings(warnings)
	return page.Write(w)
}

// Maintenance prints whether the host is in maintenance mode, and which tenants may still have the driver open.
func Maintenance(w io.Writer, status api.Status) error {
	var page Page
	if !status.Maintenance {
		page.Row("This host is not in maintenance mode.")
		for _, d := range status.Devices {
			page.Row(fmt.Sprintf("%s is %s, with driver version %s.", d.Device, health(d.Offer), d.DriverVersion))
		}
		page.warnings(status.Warnings)
		return page.Write(w)
	}
	page.Row("This host is in maintenance mode: the hypervisor has closed the driver, and starts no new tenants.")
	page.Row(`To leave maintenance mode, run "prorata maintenance end".`)
	if len(status.Grants) > 0 {
		page.Row()
		page.Row("These tenants may still have the driver open. Stop them before you unload it or reset their GPU.")
		page.Row()
		page.Row("GRANT", "TENANT")
	}
	for _, grant := range status.Grants {
		page.Row(grant.ID, tenant(grant))
	}
	return page.Write(w)
}
