package driver

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/driver/wire"
	"github.com/prorata-gpu/prorata/internal/base/escape"
	"github.com/prorata-gpu/prorata/internal/base/wait"
	"github.com/prorata-gpu/prorata/internal/grantsummary"
	"github.com/prorata-gpu/prorata/internal/nomadkeys"
)

// deviceKey is the stats key of the device itself. It is not a share ID, so no allocation shows it.
const deviceKey = "device"

// A status call reads every grant's files, so the delay between calls grows with the number of grants.
const statsDelayPerGrant, maxStatsDelay = 25 * time.Millisecond, 20 * time.Second

// Stats reports each device once, and each grant once, under the lowest of its share IDs.
func (p *Plugin) Stats(request *wire.StatsRequest, stream wire.DevicePlugin_StatsServer) error {
	interval := max(request.GetInterval().AsDuration(), time.Second)
	delay := interval
	var stories storyCache
	for live := true; live; live = wait.Sleep(stream.Context(), delay) {
		hypervisor := p.settings.Load().hypervisor
		status, err := hypervisor.Status(stream.Context())
		if err != nil {
			continue // Fingerprint logs the outage, and Nomad keeps the last stats
		}
		delay = max(interval, min(time.Duration(len(status.Grants))*statsDelayPerGrant, maxStatsDelay))
		stories.refresh(stream.Context(), hypervisor, status.Grants, time.Now())
		if err := stream.Send(report(status, time.Now(), stories.stories...)); err != nil {
			return err
		}
	}
	return nil
}

func report(status api.Status, now time.Time, stories ...api.Story) *wire.StatsReport {
	entry := func(values map[string]*wire.Stat) *wire.InstanceStats {
		return &wire.InstanceStats{
			Summary: cmp.Or(values[memoryState], values[nomadkeys.StatMemoryUsed]),
			Details: &wire.InstanceStats_Details{Values: values},
			Time:    timestamppb.New(now),
		}
	}
	summaries := slices.Collect(grantsummary.All(status, stories))
	result := &wire.StatsReport{}
	type part struct { // a swap region is in a group of its own
		uuid      string
		swappable bool
	}
	byPart, capacities := map[part]*wire.GroupStats{}, map[string]*wire.Stat{}
	for _, d := range status.Devices {
		capacities[d.UUID] = capacityStat(d, status, summaries)
	}
	for _, g := range groups(withSwapRegions(status.Devices)) {
		group := &wire.GroupStats{Instances: map[string]*wire.InstanceStats{}}
		group.Vendor, group.Type, group.Name = groupName(g[0])
		for _, d := range g {
			key := deviceKey
			if d.Whole {
				key = d.UUID // the ID of its only share, so its allocation shows the device's stats
			} else if d.Pool != "" {
				key += " " + d.Label()
			}
			values := deviceStats(d)
			values[nomadkeys.StatCapacity] = capacities[d.UUID]
			group.Instances[key], byPart[part{d.UUID, d.Swappable}] = entry(values), group
		}
		result.Groups = append(result.Groups, group)
	}
	for i, grant := range status.Grants {
		group := byPart[part{grant.Devices[0].UUID, grant.Swappable}]
		if group == nil || grant.Nomad == nil {
			continue
		}
		values, key := grantStats(grant), grant.Nomad.ShareIDs[0]
		values[nomadkeys.StatSummary] = jsonStat(summaries[i])
		if whole := group.Instances[key]; whole != nil {
			maps.Copy(values, whole.Details.Values)
		}
		group.Instances[key] = entry(values)
	}
	for _, ended := range summaries[len(status.Grants):] {
		if group := byPart[part{ended.UUIDs[0], ended.Swap != nil}]; group != nil {
			addEnded(group, ended, now)
		}
	}
	return result
}

func deviceStats(d api.Device) map[string]*wire.Stat {
	values := map[string]*wire.Stat{
		nomadkeys.StatModel:      textStat(d.Model),
		nomadkeys.StatMemoryUsed: ratioStat(mebibytes(d.Reading.MemoryUsedBytes), mebibytes(d.MemoryBytes), "MiB"),
		"Shares granted":         ratioStat(int64(d.Shares-d.FreeShares), int64(d.Shares), ""),
	}
	if !d.Healthy {
		values[nomadkeys.StatProblem] = textStat(d.Problem)
	}
	if d.Cordoned {
		values[nomadkeys.StatPhase] = textStat(d.CordonNotice())
	}
	for name, reading := range map[string]struct {
		value *int
		unit  string
	}{
		nomadkeys.StatUtilization: {d.Reading.UtilizationPercent, "%"},
		nomadkeys.StatTemperature: {d.Reading.TemperatureCelsius, "C"},
		nomadkeys.StatPower:       {d.Reading.PowerWatts, "W"},
	} {
		if reading.value != nil {
			values[name] = &wire.Stat{Integer: wrapperspb.Int64(int64(*reading.value)), Unit: reading.unit}
		}
	}
	if d.Whole {
		maps.Copy(values, wholeStats(d))
	}
	if d.Swappable && d.SwapUse != nil {
		maps.Copy(values, swapRegionStats(d))
	}
	return values
}

func grantStats(grant api.Grant) map[string]*wire.Stat {
	// A grant from a pool may span several devices, with the same amount of each.
	holding, uuids := grant.Devices[0], []string{grant.Devices[0].UUID}
	for _, other := range grant.Devices[1:] {
		holding.MemoryBytes += other.MemoryBytes
		holding.MemoryUsedBytes += other.MemoryUsedBytes
		holding.Refusals += other.Refusals
		uuids = append(uuids, other.UUID)
	}
	values := map[string]*wire.Stat{
		"Grant":                  textStat(grant.ID),
		nomadkeys.StatDevices:    textStat(strings.Join(uuids, ", ")),
		"Shares":                 {Integer: wrapperspb.Int64(int64(len(grant.Nomad.ShareIDs)))},
		nomadkeys.StatMemoryUsed: ratioStat(mebibytes(holding.MemoryUsedBytes), mebibytes(holding.MemoryBytes), "MiB"),
		"Compute request":        {Real: wrapperspb.Double(holding.ComputePercent), Unit: "%"},
		nomadkeys.StatRefusals:   {Integer: wrapperspb.Int64(int64(min(holding.Refusals, math.MaxInt64)))},
	}
	values["CUDA OOM errors"] = values[nomadkeys.StatRefusals] // the released name reads as Nomad's allocations
	if used := meanCompute(grant.Devices); used != nil {
		values[nomadkeys.StatComputeUsed] = &wire.Stat{Real: wrapperspb.Double(*used), Unit: "%"}
	}
	if slice := holding.Slice; slice != nil {
		values["Slice"] = textStat(fmt.Sprintf("%d (%s)", slice.ID, slice.Template))
	}
	if grant.Swap != nil {
		maps.Copy(values, swappableGrantStats(grant))
	}
	if len(grant.Warnings) > 0 {
		values[nomadkeys.StatWarning] = textStat(strings.Join(grant.Warnings, "; "))
	}
	return values
}

// meanCompute returns the compute use per device, which is the unit of the request. It is nil unless every device has a
// reading.
func meanCompute(holdings []api.Holding) *float64 {
	var sum float64
	for _, holding := range holdings {
		if holding.ComputeUsedPercent == nil {
			return nil
		}
		sum += *holding.ComputeUsedPercent
	}
	return new(sum / float64(len(holdings)))
}

// textStat escapes control characters, since Nomad's commands print the text unchanged.
func textStat(text string) *wire.Stat {
	return &wire.Stat{Text: wrapperspb.String(escape.Line(text))}
}

func ratioStat(value, outOf int64, unit string) *wire.Stat {
	return &wire.Stat{Integer: wrapperspb.Int64(value), OutOf: wrapperspb.Int64(outOf), Unit: unit}
}
