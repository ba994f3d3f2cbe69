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
	// Nodes are asked for their stats one after another, a statsGap apart.
	statsGap = 50 * time.Millisecond
	// statsAge is when a node's figures are too old to show. Nomad keeps the last of a hypervisor that is down.
	statsAge = time.Minute
)

// useWatch has what the tenants use, as the plugin tells it to each Nomad client. Its zero value is ready for use.
type useWatch struct {
	history dashboard.History

	mu     sync.Mutex
	looked time.Time          // when someone last had the cluster's page
	nodes  map[string]nodeUse // by ID
}

// nodeUse is a node's last answer.
type nodeUse struct {
	groups map[cluster.GroupID]groupUse
	err    error
}

// groupUse has the plugin's figures by name: for each device, and for each grant under its lowest share ID.
type groupUse map[string]map[string]*nomad.StatValue

// look returns the last answers, and has the nodes asked for as long as a history lasts.
func (w *useWatch) look() map[string]nodeUse {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.looked = time.Now()
	return maps.Clone(w.nodes)
}

// wanted reports whether anyone has looked lately, and forgets what nobody will see.
func (w *useWatch) wanted(snapshot *cluster.Snapshot) bool {
	w.history.Expire(time.Now())
	w.mu.Lock()
	defer w.mu.Unlock()
	wanted := time.Since(w.looked) < dashboard.Span
	maps.DeleteFunc(w.nodes, func(id string, _ nodeUse) bool { return !wanted || !reportsUse(snapshot.Site(id)) })
	return wanted
}

func (w *useWatch) record(site *cluster.Site, use nodeUse) {
	w.history.Record(time.Now(), cardsOf(site, use, func(string) bool { return true }))
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.nodes == nil {
		w.nodes = map[string]nodeUse{}
	}
	w.nodes[site.ID] = use
}

func reportsUse(site *cluster.Site) bool {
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

// followUse asks nothing of a cluster whose page nobody has open.
func (o *Operator) followUse(ctx context.Context) {
	poller := &statsPoller{client: o.Nomad.Own, slots: make(chan struct{}, maxStatsRequests), record: o.recordUse}
	defer poller.wait()
	for pause := time.Duration(0); wait.Sleep(ctx, pause); {
		began, snapshot := time.Now(), o.Cluster()
		if pause = time.Second; !o.use.wanted(snapshot) {
			continue
		}
		for _, site := range snapshot.Sites {
			if reportsUse(site) && wait.Sleep(ctx, statsGap) {
				poller.ask(ctx, site.ID)
			}
		}
		pause = dashboard.Period - time.Since(began)
	}
}

func (o *Operator) recordUse(nodeID string, use nodeUse) {
	if site := o.Cluster().Site(nodeID); site != nil {
		o.use.record(site, use)
	}
}

func useIn(groups []*nomad.DeviceGroupStats, now time.Time) nodeUse {
	use := nodeUse{groups: map[cluster.GroupID]groupUse{}}
	for _, group := range groups {
		figures := groupUse{}
		for key, entry := range group.InstanceStats {
			switch {
			case entry == nil || entry.Stats == nil:
			case now.Sub(entry.Timestamp) > statsAge:
				use.err = fmt.Errorf("its figures are from %s", entry.Timestamp.UTC().Format(time.RFC3339))
			default:
				figures[key] = entry.Stats.Attributes
			}
		}
		use.groups[cluster.GroupID{Vendor: group.Vendor, Type: group.Type, Name: group.Name}] = figures
	}
	return use
}

// number returns one figure of an entry, and false if it has none.
func (g groupUse) number(key, name string) (float64, bool) {
	switch value := g[key][name]; {
	case value != nil && value.FloatNumeratorVal != nil:
		return *value.FloatNumeratorVal, true
	case value != nil && value.IntNumeratorVal != nil:
		return float64(*value.IntNumeratorVal), true
	}
	return 0, false
}

// busy is the mean of a group's devices.
func (g groupUse) busy() *int {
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
func (g groupUse) addTo(tenant *dashboard.Tenant, ids []string) {
	var refusals float64
	for _, id := range ids {
		if mebibytes, ok := g.number(id, nomadkeys.StatMemoryUsed); ok {
			tenant.MemoryUsedBytes = plus(tenant.MemoryUsedBytes, uint64(mebibytes)<<20)
		}
		if percent, ok := g.number(id, nomadkeys.StatComputeUsed); ok {
			devices := 1 + strings.Count(g[id][nomadkeys.StatDevices].String(), ",") // the figure is of each
			tenant.ComputeUsedPercent = plus(tenant.ComputeUsedPercent, percent*float64(devices))
		}
		refused, _ := g.number(id, nomadkeys.StatRefusals)
		refusals += refused
	}
	if refusals > 0 {
		tenant.Remarks = fmt.Sprintf("%.0f refused", refusals)
	}
}

func plus[N uint64 | float64](sum *N, more N) *N {
	if sum != nil {
		more += *sum
	}
	return &more
}
