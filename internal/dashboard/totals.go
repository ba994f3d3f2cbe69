package dashboard

import "github.com/prorata-gpu/prorata/api"

// Totals are the figures at the top of the overview that are more than a sum of one field.
type Totals struct {
	// These count each GPU of a pool. A GPU can be in several of the states.
	Unhealthy int `json:"unhealthy"`
	Cordoned  int `json:"cordoned"`
	Offline   int `json:"offline"`
	// Active counts the active tenants, of which Unnamed are listed only as a sum.
	Active  int `json:"active"`
	Unnamed int `json:"unnamed"`
	// CostPerHour is that of the active tenants, apart from the UnknownCost ones. It is nil if none has a known cost.
	CostPerHour *float64 `json:"cost_per_hour,omitempty"`
	UnknownCost int      `json:"unknown_cost"`
	// SwapMemory counts each host once.
	SwapMemory api.HostSwap `json:"swap_memory,omitzero"`
}

func totalsOf(s Snapshot) (t Totals) {
	t.SwapMemory = s.SwapMemory()
	for _, dev := range s.Devices {
		if dev.Unhealthy != "" {
			t.Unhealthy += max(dev.UnhealthyCount, 1)
		}
		if dev.Cordon != "" {
			t.Cordoned += max(dev.CordonedCount, 1)
		}
		if dev.Offline != "" {
			t.Offline += max(dev.Count, 1)
		}
	}
	var cost float64
	for _, row := range s.Rows {
		switch {
		case !row.active():
		case row.Aggregate:
			t.Active += row.Members
			t.Unnamed += row.Members
			t.UnknownCost += row.Members
		case row.CostPerHour == nil:
			t.Active++
			t.UnknownCost++
		default:
			t.Active++
			cost += *row.CostPerHour
			t.CostPerHour = &cost
		}
	}
	return t
}
