package report

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
	"github.com/prorata-gpu/prorata/scheduler"
)

// Explanation prints a decision: what each filter removed, the options, and the choice.
func Explanation(w io.Writer, e api.Explanation) error {
	devices := map[string]api.Device{}
	for _, d := range e.Devices {
		devices[d.UUID] = d
	}
	var page Page
	page.Row("FILTER", "REMAINING", "RULED OUT")
	for _, step := range e.Steps {
		var removed []string
		for _, uuid := range step.Removed {
			removed = append(removed, devices[uuid].Label()+whyRemoved(step, devices[uuid]))
		}
		page.Row(step.Filter, step.Left, cmp.Or(strings.Join(removed, ", "), "-"))
	}
	if e.Placement == nil {
		return page.Write(w)
	}

	page.Row()
	page.Row("DEVICE", "MODEL", "FREE SHARES", "WOULD RESERVE", "COST")
	var chosen []string
	for i, option := range e.Options {
		for j, part := range option.GPUs {
			d := devices[part.UUID]
			cost := ""
			if i == 0 {
				chosen = append(chosen, d.Label())
			}
			if j == 0 {
				cost = fmt.Sprintf("%.3f", option.Cost)
			}
			takes := fmt.Sprintf("%s, %g%%", bytesize.Format(part.VRAM),
				tenths(float64(part.Compute)*100/scheduler.WholeCompute))
			page.Row(d.Label(), model(d.Offer), fmt.Sprintf("%d of %d", d.FreeShares, d.Shares), takes, cost)
		}
	}
	page.Row()
	spread := e.Options[0].Spread
	if n := len(chosen); n > 1 {
		pairs := n * (n - 1) / 2
		page.Row(fmt.Sprintf("The %s strategy would choose devices %s: "+
			"%d of %d pair(s) directly linked, on %d NUMA node(s).",
			e.Strategy, strings.Join(chosen, ", "), pairs-spread.UnlinkedPairs, pairs, spread.NUMANodes))
	} else {
		page.Row(fmt.Sprintf("The %s strategy would choose device %s.", e.Strategy, chosen[0]))
	}
	return page.Write(w)
}

func whyRemoved(step scheduler.Step, d api.Device) string {
	switch {
	case step.Filter == "resources" && d.SwapUse != nil && d.Swappable && d.SwapUse.MaxShares < d.FreeShares:
		return fmt.Sprintf(" (one grant can have at most %d shares)", d.SwapUse.MaxShares)
	case step.Filter == "resources":
		return fmt.Sprintf(" (%d shares free)", d.FreeShares)
	case step.Filter != "phase":
		return ""
	case d.Maintenance:
		return " (in maintenance mode)"
	case d.Cordoned:
		return " (cordoned)"
	case !d.Healthy:
		return " (unhealthy)"
	default:
		return " (not shared)"
	}
}

// CordonStates prints whether each device accepts new tenants.
func CordonStates(w io.Writer, devices []api.Device) error {
	var page Page
	for _, d := range devices {
		page.cordonState(d)
	}
	return page.Write(w)
}

func (p *Page) cordonState(d api.Device) {
	shares := fmt.Sprintf("%d of its %d shares", d.Shares-d.FreeShares, d.Shares)
	if d.SwapUse != nil {
		shares += fmt.Sprintf(" and %d of its %d swappable shares", d.Swap.Offered-d.SwapUse.FreeShares, d.Swap.Offered)
	}
	p.Row(fmt.Sprintf("%s is %s; %s are in use.", d.Device, condition(d.Offer, ""), shares))
	p.problem(d)
}

// CordonChanged is like [CordonStates], but also shows a change that maintenance mode keeps from having any effect yet.
func CordonChanged(w io.Writer, change api.Cordon, devices []api.Device, hostInMaintenance bool) error {
	var page Page
	for _, d := range devices {
		switch end := endCommand(d, hostInMaintenance); {
		case !d.Maintenance:
			page.cordonState(d)
			continue
		case change.Cordoned:
			page.Row(fmt.Sprintf("%s is %s. It is also in maintenance mode, and stays cordoned after %s.",
				d.Device, cordonNotice(change.Reason), end))
		default:
			page.Row(fmt.Sprintf("%s is uncordoned, but in maintenance mode: it accepts no new tenants until %s.",
				d.Device, end))
		}
		page.problem(d)
	}
	return page.Write(w)
}
