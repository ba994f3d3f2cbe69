package operator

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/dashboard"
	"github.com/prorata-gpu/prorata/internal/grantsummary"
	"github.com/prorata-gpu/prorata/internal/nomadkeys"
	"github.com/prorata-gpu/prorata/operator/cluster"
)

// maxStatsAge is the age at which readings are discarded. Nomad keeps serving the last ones while a hypervisor is down.
const maxStatsAge = time.Minute

// groupStats holds the plugin's stats of one device group. It is never changed once it is cached.
type groupStats struct {
	sampled time.Time
	// values has the stats by name, for each device and, under its lowest share ID, for each active grant.
	values map[string]map[string]*nomad.StatValue
	// active is by lowest share ID, and ended by grant ID.
	active, ended map[string]grantsummary.Summary
}

func parseStats(groups []*nomad.DeviceGroupStats, now time.Time) nodeStats {
	stats := nodeStats{groups: map[cluster.GroupID]groupStats{}}
	for _, group := range groups {
		g := groupStats{
			values: map[string]map[string]*nomad.StatValue{},
			active: map[string]grantsummary.Summary{}, ended: map[string]grantsummary.Summary{},
		}
		for key, entry := range group.InstanceStats {
			switch {
			case entry == nil || entry.Stats == nil:
			case key == nomadkeys.EndedEntry:
				for _, value := range entry.Stats.Attributes {
					if summary, ok := parseSummary(value); ok && !summary.Ended.IsZero() {
						g.ended[summary.Grant] = summary
					}
				}
			case now.Sub(entry.Timestamp) > maxStatsAge:
				g.sampled = entry.Timestamp
				stats.err = fmt.Errorf("its last stats are from %s", entry.Timestamp.UTC().Format(time.RFC3339))
			default:
				g.sampled, g.values[key] = entry.Timestamp, entry.Stats.Attributes
				if summary, ok := parseSummary(entry.Stats.Attributes[nomadkeys.StatSummary]); ok {
					g.active[key] = summary
				}
			}
		}
		stats.groups[cluster.GroupID{Vendor: group.Vendor, Type: group.Type, Name: group.Name}] = g
	}
	return stats
}

func parseSummary(value *nomad.StatValue) (summary grantsummary.Summary, ok bool) {
	if value == nil || value.StringVal == nil {
		return summary, false
	}
	err := json.Unmarshal([]byte(*value.StringVal), &summary)
	return summary, err == nil && summary.Grant != ""
}

// number returns a numeric stat of an entry, and whether it exists.
func (g groupStats) number(key, name string) (float64, bool) {
	switch value := g.values[key][name]; {
	case value != nil && value.FloatNumeratorVal != nil:
		return *value.FloatNumeratorVal, true
	case value != nil && value.IntNumeratorVal != nil:
		return float64(*value.IntNumeratorVal), true
	}
	return 0, false
}

func (g groupStats) text(key, name string) string {
	if value := g.values[key][name]; value != nil && value.StringVal != nil {
		return *value.StringVal
	}
	return ""
}

// deviceKeys returns the keys of the entries that describe devices, in order.
func (g groupStats) deviceKeys() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(g.values)), func(key string) bool {
		return g.values[key][nomadkeys.StatModel] == nil && g.values[key][nomadkeys.StatUtilization] == nil
	})
}

// addReadings adds the readings of the group's devices: sums, except for the mean utilization and highest temperature.
func (g groupStats) addReadings(d *dashboard.Device) {
	readings := map[string][]float64{}
	var problems, cordons []string
	for _, key := range g.deviceKeys() {
		for name := range g.values[key] {
			if value, ok := g.number(key, name); ok {
				readings[name] = append(readings[name], value)
			}
		}
		which := ""
		if d.Count > 1 {
			which = " (" + key + ")"
		}
		if problem := g.text(key, nomadkeys.StatProblem); problem != "" {
			problems = append(problems, "unhealthy: "+problem+which)
		}
		if cordon := g.text(key, nomadkeys.StatPhase); cordon != "" {
			cordons = append(cordons, cordon+which)
		}
	}
	d.Sampled, d.Unhealthy, d.Cordon = g.sampled, strings.Join(problems, "; "), strings.Join(cordons, "; ")
	if values := readings[nomadkeys.StatUtilization]; len(values) > 0 {
		d.Busy = new(int(math.Round(sumOf(values) / float64(len(values)))))
	}
	// A device that does not answer reports no memory in use, which must not be shown as idle.
	if used := sumOf(readings[nomadkeys.StatMemoryUsed]); used > 0 || d.Busy != nil {
		d.MemoryUsedBytes = new(uint64(used) << 20)
	}
	if values := readings[nomadkeys.StatTemperature]; len(values) > 0 {
		d.TemperatureCelsius = new(int(slices.Max(values)))
	}
	if values := readings[nomadkeys.StatPower]; len(values) > 0 {
		d.PowerWatts = new(int(sumOf(values)))
	}
}

func sumOf(values []float64) (sum float64) {
	for _, value := range values {
		sum += value
	}
	return sum
}

// addTo adds the usage of the grants on some share IDs to a tenant, and returns their out-of-memory errors.
func (g groupStats) addTo(tenant *dashboard.Tenant, ids []string) (oomErrors uint64) {
	for _, id := range ids {
		if mebibytes, ok := g.number(id, nomadkeys.StatMemoryUsed); ok {
			tenant.MemoryUsedBytes = addOptional(tenant.MemoryUsedBytes, uint64(mebibytes)<<20)
		}
		if percent, ok := g.number(id, nomadkeys.StatComputeUsed); ok {
			devices := 1 + strings.Count(g.text(id, nomadkeys.StatDevices), ",") // the stat is per device
			tenant.ComputeUsedPercent = addOptional(tenant.ComputeUsedPercent, percent*float64(devices))
		}
		count, _ := g.number(id, nomadkeys.StatRefusals)
		oomErrors += uint64(count)
	}
	if oomErrors > 0 {
		tenant.Notes = fmt.Sprint(oomErrors, " OOM")
	}
	return oomErrors
}

func addOptional[N uint64 | float64](sum *N, more N) *N {
	if sum != nil {
		more += *sum
	}
	return &more
}
