package report

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
)

// Discovery is what `prorata discover` finds.
type Discovery struct {
	Hostname string         `json:"hostname"`
	Devices  []device.Offer `json:"devices"`
	Warnings []string       `json:"warnings,omitempty"`
}

// Write prints the discovery as a table.
func (d Discovery) Write(w io.Writer) error {
	var page Page
	page.Row(fmt.Sprintf("%s has %d device(s).", d.Hostname, len(d.Devices)))
	if len(d.Devices) > 0 {
		page.Row()
		page.Row("DEVICE", "MODEL", "MEMORY", "TFLOPS", "NUMA", "RESOURCE", "SHARES", "UUID", "HEALTH")
	}
	for _, offer := range d.Devices {
		tflops := "-"
		numa := "-"
		resource := "-"
		shares := "not shared"
		if offer.TFLOPS > 0 {
			tflops = fmt.Sprint(tenths(offer.TFLOPS))
		}
		if offer.NUMANode != nil {
			numa = fmt.Sprint(*offer.NUMANode)
		}
		if offer.Resource != "" {
			resource = offer.Resource
			shares = fmt.Sprintf("%d x %s", offer.Shares, bytesize.Format(offer.ShareBytes))
		}
		if offer.Shares == 0 && offer.HasSwapRegion() {
			resource, shares = "-", OnlySwappable
		}
		if offer.Slicing != nil {
			shares = fmt.Sprint(offer.Shares)
		}
		page.Row(offer.Label(), model(offer), bytesize.Format(offer.MemoryBytes), tflops, numa, resource, shares,
			offer.UUID, health(offer, ""))
		if offer.HasSwapRegion() {
			swappable := fmt.Sprintf("%d x %s", offer.Swap.Offered, bytesize.Format(offer.ShareBytes))
			page.Row("", "  swap region", bytesize.Format(offer.SwapRegionBytes()), "", "", offer.Swap.Resource,
				swappable, "", "")
		}
	}
	page.sizes(d.Devices)
	page.warnings(d.Warnings)
	return page.Write(w)
}

// Status prints a host's devices and grants as tables.
func Status(w io.Writer, status api.Status) error {
	var page Page
	labels := map[string]string{}
	page.Row("DEVICE", "MODEL", "RESOURCE", "FREE SHARES", "FREE MEMORY", "HEALTH")
	for _, d := range status.Devices {
		labels[d.UUID] = d.Label()
		resource, shares := cmp.Or(d.Resource, "-"), fmt.Sprintf("%d of %d", d.FreeShares, d.Shares)
		memory := bytesize.Format(d.FreeMemoryBytes)
		if d.Shares == 0 && d.HasSwapRegion() {
			resource, shares, memory = "-", OnlySwappable, "-"
		}
		page.Row(d.Label(), model(d.Offer), resource, shares, memory, health(d.Offer, impact(d)))
	}
	page.swapRegions(status)

	page.Row()
	if len(status.Grants) == 0 {
		page.Row("There are no active grants.")
	} else {
		page.Row("GRANT", "DEVICE", "MEMORY LIMIT", "USED", "OOM ERRORS", "ENFORCED BY", "COMPUTE REQUEST", "TENANT")
	}
	warnings := slices.Clone(status.Warnings)
	for _, grant := range status.Grants {
		for _, h := range grant.Devices {
			page.Row(grant.ID, cmp.Or(labels[h.UUID], "missing")+slice(h), bytesize.Format(h.MemoryBytes),
				bytesize.Format(h.MemoryUsedBytes), h.Refusals, cmp.Or(string(h.MemoryEnforcement), "-"),
				compute(grant, h), tenant(grant))
		}
		for _, warning := range grant.Warnings {
			warnings = append(warnings, fmt.Sprintf("grant %s: %s", grant.ID, warning))
		}
	}
	page.swappableGrants(status.Grants, labels)
	page.standby(status.Standby, labels)
	for _, violation := range status.Breaches {
		warnings = append(warnings, violation.Message)
	}
	page.warnings(warnings)
	return page.Write(w)
}

// standby accounts for the shares that are neither free nor in an active grant.
func (p *Page) standby(grants []api.Grant, labels map[string]string) {
	if len(grants) == 0 {
		return
	}
	p.Row()
	p.Row("These tasks have finished, and are not charged. Nomad keeps their shares until their allocation ends.")
	p.Row("GRANT", "DEVICE", "SHARES", "TENANT")
	for _, grant := range grants {
		for _, h := range grant.Devices {
			p.Row(grant.ID, cmp.Or(labels[h.UUID], "missing")+slice(h), tenths(h.Shares), tenant(grant))
		}
	}
}

// Grant prints what a grant allows.
func Grant(w io.Writer, grant api.Grant) error {
	var page Page
	page.Row("GRANT", "DEVICE", "MEMORY LIMIT", "COMPUTE REQUEST")
	for _, h := range grant.Devices {
		page.Row(grant.ID, h.UUID, bytesize.Format(h.MemoryBytes), compute(grant, h))
	}
	return page.Write(w)
}

// compute formats the compute request, with the limit, QoS and paused state if they are not the defaults.
func compute(grant api.Grant, h api.Holding) string {
	text := fmt.Sprint(tenths(h.ComputePercent), "%")
	if h.ComputeLimitPercent > 0 {
		text += fmt.Sprint(", limit ", tenths(h.ComputeLimitPercent), "%")
	}
	if grant.QoS.Level() != device.QoSMedium {
		text += ", " + grant.QoS.String()
	}
	if grant.Frozen {
		text += ", paused"
	}
	return text
}

func slice(h api.Holding) string {
	if h.Slice == nil {
		return ""
	}
	return fmt.Sprintf(":%d %s", h.Slice.ID, h.Slice.Template)
}

func tenths(value float64) float64 {
	return math.Round(value*10) / 10
}

func model(offer device.Offer) string {
	if offer.MIG != nil {
		return offer.Model + " MIG " + offer.MIG.Profile
	}
	return offer.Model
}

// impact returns that of a device's worst fault. A device that cannot be read has failed.
func impact(d api.Device) device.Impact {
	var fault device.Fault
	if d.Fix != "" && d.Reading.Health != nil && errors.As(d.Reading.Health.Err(), &fault) {
		return fault.Impact
	}
	return device.ImpactFailed
}

// condition says whether a device is healthy and whether it is cordoned. The impact is empty if it is not known.
func condition(offer device.Offer, impact device.Impact) string {
	state := "healthy"
	if !offer.Healthy {
		state = "unhealthy"
		if impact != "" {
			state += " (" + string(impact) + ")"
		}
	}
	if offer.Cordoned {
		state += ", " + offer.CordonNotice()
	}
	if offer.StaysCordoned {
		state += ", then " + cordonNotice(offer.StaysCordonedReason)
	}
	return state
}

func cordonNotice(reason string) string { return device.Offer{CordonReason: reason}.CordonNotice() }

// health is a table's cell. The problem comes last, because it ends with a fix.
func health(offer device.Offer, impact device.Impact) string {
	switch {
	case offer.Healthy:
		return condition(offer, impact)
	case offer.Cordoned:
		return condition(offer, impact) + "; " + offer.Problem
	}
	return condition(offer, impact) + ": " + offer.Problem
}

// problem adds what is wrong with a device and its fix, if anything is, each on a line of its own.
func (p *Page) problem(d api.Device) {
	if d.Healthy {
		return
	}
	p.Row(fmt.Sprintf("  Fault (%s): %s", impact(d), strings.TrimSuffix(d.Problem, "; "+d.Fix)))
	if d.Fix != "" {
		p.Row("  Fix: " + d.Fix)
	}
}

func tenant(grant api.Grant) string {
	switch {
	case grant.Process != nil:
		return fmt.Sprintf("pid %d: %.60s", grant.Process.PID, grant.Process.Command)
	case grant.Nomad != nil && grant.Nomad.Job != "":
		task := grant.Nomad
		return fmt.Sprintf("nomad %s/%s/%s (%.8s)", task.Namespace, task.Job, task.Task, task.AllocationID)
	default:
		return "nomad"
	}
}
