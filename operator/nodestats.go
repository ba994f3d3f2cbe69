package operator

import (
	"context"
	"fmt"
	"maps"
	"math"
	"strings"
	"sync"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/base/wait"
	"github.com/prorata-gpu/prorata/internal/dashboard"
	"github.com/prorata-gpu/prorata/internal/nomadkeys"
	"github.com/prorata-gpu/prorata/operator/cluster"
)

const (
	// statsRequestSpacing is the delay between the stats requests to successive nodes.
	statsRequestSpacing = 50 * time.Millisecond
	// maxStatsAge is the age at which stats are discarded. Nomad keeps serving the last ones while a hypervisor is
	// down.
	maxStatsAge = time.Minute
)

// statsCache holds the tenants' usage, which the plugin reports through each Nomad client's stats. The zero value is
// ready for use.
type statsCache struct {
	history dashboard.History

	mu         sync.Mutex
	lastViewed time.Time            // when the dashboard was last requested
	nodes      map[string]nodeStats // by ID
}

// nodeStats is the result of the last stats request to a node.
type nodeStats struct {
	groups map[cluster.GroupID]groupStats
	err    error
}

// groupStats holds the plugin's stats by name, for each device and, under its lowest share ID, for each grant.
type groupStats map[string]map[string]*nomad.StatValue

// snapshot returns the cached stats, and keeps polling active for the span of the dashboard's history.
func (c *statsCache) snapshot() map[string]nodeStats {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastViewed = time.Now()
	return maps.Clone(c.nodes)
}

// wanted reports whether the dashboard was requested recently, and evicts the entries that are no longer needed.
func (c *statsCache) wanted(snapshot *cluster.Snapshot) bool {
	c.history.Expire(time.Now())
	c.mu.Lock()
	defer c.mu.Unlock()
	wanted := time.Since(c.lastViewed) < dashboard.Retention
	maps.DeleteFunc(c.nodes, func(id string, _ nodeStats) bool {
		return !wanted || !hasStats(snapshot.Site(id))
	})
	return wanted
}

func (c *statsCache) record(site *cluster.Site, stats nodeStats) {
	c.history.Record(time.Now(), cardsOf(site, stats, func(string) bool { return true }))
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.nodes == nil {
		c.nodes = map[string]nodeStats{}
	}
	c.nodes[site.ID] = stats
}

func hasStats(site *cluster.Site) bool {
	if site == nil || !site.Up {
		return false
	}
	for _, group := range site.Groups {
		if group.Shared() {
			return true
		}
	}
	return false
}

// pollStats polls the nodes for their stats, but only while someone is using the dashboard.
func (o *Operator) pollStats(ctx context.Context) {
	poller := &statsPoller{client: o.Nomad.Own, slots: make(chan struct{}, maxStatsRequests), record: o.recordStats}
	defer poller.wait()
	for pause := time.Duration(0); wait.Sleep(ctx, pause); {
		began, snapshot := time.Now(), o.Cluster()
		pause = time.Second
		if !o.stats.wanted(snapshot) {
			continue
		}
		for _, site := range snapshot.Sites {
			if hasStats(site) && wait.Sleep(ctx, statsRequestSpacing) {
				poller.request(ctx, site.ID)
			}
		}
		pause = dashboard.Period - time.Since(began)
	}
}

func (o *Operator) recordStats(nodeID string, stats nodeStats) {
	if site := o.Cluster().Site(nodeID); site != nil {
		o.stats.record(site, stats)
	}
}

func parseStats(groups []*nomad.DeviceGroupStats, now time.Time) nodeStats {
	stats := nodeStats{groups: map[cluster.GroupID]groupStats{}}
	for _, group := range groups {
		values := groupStats{}
		for key, entry := range group.InstanceStats {
			switch {
			case entry == nil || entry.Stats == nil:
			case now.Sub(entry.Timestamp) > maxStatsAge:
				stats.err = fmt.Errorf("its figures are from %s", entry.Timestamp.UTC().Format(time.RFC3339))
			default:
				values[key] = entry.Stats.Attributes
			}
		}
		stats.groups[cluster.GroupID{Vendor: group.Vendor, Type: group.Type, Name: group.Name}] = values
	}
	return stats
}

// number returns a numeric stat of an entry, and whether it exists.
func (g groupStats) number(key, name string) (float64, bool) {
	switch value := g[key][name]; {
	case value != nil && value.FloatNumeratorVal != nil:
		return *value.FloatNumeratorVal, true
	case value != nil && value.IntNumeratorVal != nil:
		return float64(*value.IntNumeratorVal), true
	}
	return 0, false
}

// busy returns the mean utilization of a group's devices, or nil.
func (g groupStats) busy() *int {
	var sum, count float64
	for key := range g {
		if percent, ok := g.number(key, nomadkeys.StatUtilization); ok {
			sum, count = sum+percent, count+1
		}
	}
	if count == 0 {
		return nil
	}
	return new(int(math.Round(sum / count)))
}

// addTo adds the usage of the grants on some share IDs to a tenant.
func (g groupStats) addTo(tenant *dashboard.Tenant, ids []string) {
	var refusals float64
	for _, id := range ids {
		if mebibytes, ok := g.number(id, nomadkeys.StatMemoryUsed); ok {
			tenant.MemoryUsedBytes = addOptional(tenant.MemoryUsedBytes, uint64(mebibytes)<<20)
		}
		if percent, ok := g.number(id, nomadkeys.StatComputeUsed); ok {
			devices := 1 + strings.Count(g[id][nomadkeys.StatDevices].String(), ",") // the stat is per device
			tenant.ComputeUsedPercent = addOptional(tenant.ComputeUsedPercent, percent*float64(devices))
		}
		refused, _ := g.number(id, nomadkeys.StatRefusals)
		refusals += refused
	}
	if refusals > 0 {
		tenant.Notes = fmt.Sprintf("%.0f refused", refusals)
	}
}

func addOptional[N uint64 | float64](sum *N, more N) *N {
	if sum != nil {
		more += *sum
	}
	return &more
}
