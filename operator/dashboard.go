package operator

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/dashboard"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
	"github.com/prorata-gpu/prorata/internal/nomadkeys"
	"github.com/prorata-gpu/prorata/operator/cluster"
)

// PagePath is the URL prefix of the cluster dashboard.
const PagePath = "/prorata/"

// A node with less free than Nomad's default task needs is counted as full.
const (
	minCPU      = 100
	minMemoryMB = 300
)

func (h *apiHandler) newDashboard() http.Handler {
	mux := http.NewServeMux()
	page := dashboard.Handler(func(w http.ResponseWriter, r *http.Request) (dashboard.Snapshot, bool) {
		b, err := h.dashboardFor(r.Context(), tokenOf(r))
		if err != nil {
			h.fail(w, err)
		}
		return b, err == nil
	})
	mux.Handle(PagePath, http.StripPrefix(strings.TrimSuffix(PagePath, "/"), page))
	return mux
}

// dashboardFor builds the dashboard for a token. It shows devices only if the token may read nodes, and names only the
// jobs that the token may read.
func (o *Operator) dashboardFor(ctx context.Context, token string) (dashboard.Snapshot, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	b := dashboard.Snapshot{Title: "cluster", Devices: []dashboard.Device{}, Queue: []dashboard.Gang{}}
	queue, err := o.QueueFor(ctx, token)
	if err != nil {
		return b, err
	}
	for _, entry := range queue.Entries {
		gang := dashboard.Gang{
			Job:      entry.String(),
			Phase:    string(entry.Phase),
			Priority: entry.Priority,
			Reason:   entry.Reason,
		}
		for _, each := range entry.Gangs {
			gang.Members += each.Size
		}
		b.Queue = append(b.Queue, gang)
	}
	_, _, err = o.upstream.reader.Nodes().List((&nomad.QueryOptions{AuthToken: token, PerPage: 1}).WithContext(ctx))
	if nomadclient.StatusOf(err) == http.StatusForbidden {
		b.Notes = []string{"To see the devices, give a Nomad token that has node:read."}
		return b, nil
	} else if err != nil {
		return b, err
	}

	sites := o.Cluster().Sites
	statsByNode := o.stats.snapshot()
	readable := map[string]bool{}
	mayRead := func(namespace string) bool { return readable[namespace] }
	var unresponsive []string
	for _, site := range sites {
		for _, allocation := range site.Allocations {
			if _, asked := readable[allocation.Job.Namespace]; asked {
				continue
			}
			_, err := o.readerClient(token, allocation.Job).job(ctx)
			status := nomadclient.StatusOf(err)
			if err != nil && status != http.StatusForbidden && status != http.StatusNotFound {
				return b, err
			}
			readable[allocation.Job.Namespace] = status != http.StatusForbidden
		}
		stats := statsByNode[site.ID]
		b.Devices = append(b.Devices, cardsOf(site, stats, mayRead)...)
		if stats.err != nil {
			unresponsive = append(unresponsive, fmt.Sprintf("%s (%v)", site.Name, stats.err))
		}
	}
	if len(unresponsive) > 0 {
		b.Notes = []string{
			fmt.Sprintf("The use is not known on %d node(s), such as %s.", len(unresponsive), unresponsive[0]),
		}
	}
	return o.stats.history.Attach(b), nil
}

func cardsOf(site *cluster.Site, stats nodeStats, readable func(namespace string) bool) (cards []dashboard.Device) {
	for i, group := range site.Groups {
		if group.Shared() {
			cards = append(cards, cardOf(site, i, stats.groups[group.GroupID], readable))
		}
	}
	return cards
}

func cardOf(site *cluster.Site, index int, stats groupStats, readable func(namespace string) bool) dashboard.Device {
	group := site.Groups[index]
	card := dashboard.Device{
		ID: site.ID + "/" + group.Name, Name: fmt.Sprintf("%d of %s", group.Index, site.Name), Model: group.Model,
		Shares:  site.Capacity.Instances[index] + len(group.Unhealthy),
		Free:    max(site.Free.Instances[index], 0),
		Tenants: []dashboard.Tenant{},
	}
	if group.Pooled {
		card.Name = fmt.Sprintf("pool of %d on %s", group.Cards, site.Name)
	}
	percent := func(shares int) float64 {
		return 100 * float64(shares) / float64(max(group.TotalShares, group.Shares))
	}
	add := func(id, name string, shares int, shareIDs []string) {
		if shares <= 0 {
			return
		}
		tenant := dashboard.Tenant{
			ID: id, Name: name, Shares: float64(shares),
			MemoryBytes: uint64(shares*group.ShareMiB) << 20, ComputePercent: percent(shares),
		}
		stats.addTo(&tenant, shareIDs)
		card.Tenants = append(card.Tenants, tenant)
	}
	var held int
	var hidden []string
	for _, allocation := range site.Allocations {
		shares := allocation.Instances[group.GroupID]
		held += len(shares)
		if readable(allocation.Job.Namespace) {
			add(fmt.Sprintf("%.8s", allocation.ID), allocation.Job.String(), len(shares), shares)
		} else {
			hidden = append(hidden, shares...)
		}
	}
	add("", "(other namespaces)", len(hidden), hidden)
	// On a healthy GPU that is not cordoned, the plugin withholds exactly the shares that were granted outside Nomad.
	if flagOf(group, nomadkeys.Healthy) && !flagOf(group, nomadkeys.Cordoned) && !group.Pooled {
		outside := max(card.Shares-held-card.Free, 0)
		add("", "(outside Nomad)", outside, nil)
		held += outside
	}
	card.ComputePercent, card.Busy = percent(held)/float64(max(group.Cards, 1)), stats.busy()
	card.Stranded = max(card.Shares-held-card.Free, 0)
	switch {
	case !site.Open:
		card.MarkUnavailable("the node takes no allocations")
	case card.Free > 0 && (site.Free.CPU < minCPU || site.Free.MemoryMB < minMemoryMB):
		card.MarkUnavailable("the node has no CPU or memory left")
	case card.Stranded > 0 && group.Pooled:
		card.Problem = "unhealthy, cordoned or in use outside Nomad"
	case card.Stranded > 0 && flagOf(group, nomadkeys.Cordoned):
		card.Problem = nomadkeys.Cordoned
	case card.Stranded > 0:
		card.Problem = "unhealthy"
	}
	return card
}

func flagOf(group *cluster.Group, name string) bool {
	attribute := group.Attributes[name]
	return attribute != nil && attribute.BoolVal != nil && *attribute.BoolVal
}
