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
	// capacities is by the key of the device's entry. It is empty if the plugin is too old to report them.
	capacities map[string]grantsummary.Capacity
}

func parseStats(groups []*nomad.DeviceGroupStats, now time.Time) nodeStats {
	stats := nodeStats{groups: map[cluster.GroupID]groupStats{}}
	for _, group := range groups {
		g := groupStats{
			values: map[string]map[string]*nomad.StatValue{},
			active: map[string]grantsummary.Summary{}, ended: map[string]grantsummary.Summary{},
			capacities: map[string]grantsummary.Capacity{},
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
				var capacity grantsummary.Capacity
				if parseJSON(entry.Stats.Attributes[nomadkeys.StatCapacity], &capacity) && capacity.UUID != "" {
					g.capacities[key] = capacity
				}
			}
		}
		stats.groups[cluster.GroupID{Vendor: group.Vendor, Type: group.Type, Name: group.Name}] = g
	}
	return stats
}

func parseSummary(value *nomad.StatValue) (summary grantsummary.Summary, ok bool) {
	ok = parseJSON(value, &summary)
	return summary, ok && summary.Grant != ""
}

func parseJSON(value *nomad.StatValue, into any) bool {
	return value != nil && value.StringVal != nil && json.Unmarshal([]byte(*value.StringVal), into) == nil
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

// addReadings adds the readings of some devices: sums, except for the mean utilization and highest temperature.
func (g groupStats) addReadings(d *dashboard.Device, keys ...string) {
	readings := map[string][]float64{}
	var problems, cordons []string
	for _, key := range keys {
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
	if d.Count > 0 {
		d.UnhealthyCount, d.CordonedCount = len(problems), len(cordons)
	}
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

// addUsage adds the usage of the grants on some share IDs to a sum, and returns their out-of-memory errors.
func (g groupStats) addUsage(sum *grantsummary.Sum, ids []string) (oomErrors uint64) {
	for _, id := range ids {
		if mebibytes, ok := g.number(id, nomadkeys.StatMemoryUsed); ok {
			sum.AddUsage(new(uint64(mebibytes)<<20), nil)
		}
		if percent, ok := g.number(id, nomadkeys.StatComputeUsed); ok {
			devices := 1 + strings.Count(g.text(id, nomadkeys.StatDevices), ",") // the stat is per device
			sum.AddUsage(nil, new(percent*float64(devices)))
		}
		count, _ := g.number(id, nomadkeys.StatRefusals)
		oomErrors += uint64(count)
	}
	return oomErrors
}
