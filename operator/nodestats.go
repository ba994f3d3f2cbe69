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
	// Nodes are asked for their stats one after another, a statsRequestSpacing apart.
	statsRequestSpacing = 50 * time.Millisecond
	// maxStatsAge is when a node's figures are too old to show. Nomad keeps the last of a hypervisor that is down.
	maxStatsAge = time.Minute
)

// statsCache has what the tenants use, as the plugin tells it to each Nomad client. Its zero value is ready for use.
type statsCache struct {
	history dashboard.History

	mu         sync.Mutex
	lastViewed time.Time            // when someone last had the cluster's page
	nodes      map[string]nodeStats // by ID
}

// nodeStats is a node's last answer.
type nodeStats struct {
	groups map[cluster.GroupID]groupStats
	err    error
}

// groupStats has the plugin's figures by name: for each device, and for each grant under its lowest share ID.
type groupStats map[string]map[string]*nomad.StatValue

// snapshot returns the last answers, and has the nodes asked for as long as a history lasts.
func (c *statsCache) snapshot() map[string]nodeStats {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastViewed = time.Now()
	return maps.Clone(c.nodes)
}

// wanted reports whether anyone has looked lately, and forgets what nobody will see.
func (c *statsCache) wanted(snapshot *cluster.Snapshot) bool {
	c.history.Expire(time.Now())
	c.mu.Lock()
	defer c.mu.Unlock()
	wanted := time.Since(c.lastViewed) < dashboard.Span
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

// pollStats asks nothing of a cluster whose page nobody has open.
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

// number returns one figure of an entry, and false if it has none.
func (g groupStats) number(key, name string) (float64, bool) {
	switch value := g[key][name]; {
	case value != nil && value.FloatNumeratorVal != nil:
		return *value.FloatNumeratorVal, true
	case value != nil && value.IntNumeratorVal != nil:
		return float64(*value.IntNumeratorVal), true
	}
	return 0, false
}

// busy is the mean of a group's devices.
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

// addTo gives a tenant the use of the grants that are on some share IDs.
func (g groupStats) addTo(tenant *dashboard.Tenant, ids []string) {
	var refusals float64
	for _, id := range ids {
		if mebibytes, ok := g.number(id, nomadkeys.StatMemoryUsed); ok {
			tenant.MemoryUsedBytes = addOptional(tenant.MemoryUsedBytes, uint64(mebibytes)<<20)
		}
		if percent, ok := g.number(id, nomadkeys.StatComputeUsed); ok {
			devices := 1 + strings.Count(g[id][nomadkeys.StatDevices].String(), ",") // the figure is of each
			tenant.ComputeUsedPercent = addOptional(tenant.ComputeUsedPercent, percent*float64(devices))
		}
		refused, _ := g.number(id, nomadkeys.StatRefusals)
		refusals += refused
	}
	if refusals > 0 {
		tenant.Remarks = fmt.Sprintf("%.0f refused", refusals)
	}
}

func addOptional[N uint64 | float64](sum *N, more N) *N {
	if sum != nil {
		more += *sum
	}
	return &more
}
