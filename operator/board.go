package operator

import (
	"context"
	"fmt"
	"net/http"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/board"
	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/view"
)

// PagePath is the folder in which the operator serves the cluster's page.
const PagePath = "/prorata/"

// A node that has less left than Nomad's default task takes is counted as full.
const (
	leastCPU      = 100
	leastMemoryMB = 300
)

func (f *front) newPage() http.Handler {
	mux := http.NewServeMux()
	mux.Handle(PagePath, http.StripPrefix(PagePath[:len(PagePath)-1], board.Handler(func(w http.ResponseWriter, r *http.Request) (board.Board, bool) {
		b, err := f.boardFor(r.Context(), tokenOf(r))
		if err != nil {
			f.fail(w, err)
		}
		return b, err == nil
	})))
	return mux
}

// boardFor has the cards if a token may read nodes, and names the jobs that it may read.
func (o *Operator) boardFor(ctx context.Context, token string) (board.Board, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	b := board.Board{Title: "cluster", Cards: []board.Card{}, Queue: []board.Gang{}}
	queue, err := o.QueueFor(ctx, token)
	if err != nil {
		return b, err
	}
	for _, entry := range queue.Entries {
		gang := board.Gang{Job: entry.String(), Phase: string(entry.Phase), Priority: entry.Priority, Reason: entry.Reason}
		for _, each := range entry.Gangs {
			gang.Members += each.Size
		}
		b.Queue = append(b.Queue, gang)
	}
	_, _, err = o.Nomad.Bare.Nodes().List((&nomad.QueryOptions{AuthToken: token, PerPage: 1}).WithContext(ctx))
	if view.Status(err) == http.StatusForbidden {
		b.Notes = []string{"To see the devices, give a Nomad token that has node:read."}
		return b, nil
	} else if err != nil {
		return b, err
	}

	sites, readable := o.Cluster().Sites, map[string]bool{}
	for _, site := range sites {
		for _, allocation := range site.Allocations {
			if _, asked := readable[allocation.Job.Namespace]; asked {
				continue
			}
			_, err := o.as(token, allocation.Job).job(ctx)
			status := view.Status(err)
			if err != nil && status != http.StatusForbidden && status != http.StatusNotFound {
				return b, err
			}
			readable[allocation.Job.Namespace] = status != http.StatusForbidden
		}
		for i, group := range site.Groups {
			if group.Shared() {
				b.Cards = append(b.Cards, cardOf(site, i, readable))
			}
		}
	}
	return b, nil
}

func cardOf(site *cluster.Site, index int, readable map[string]bool) board.Card {
	group := site.Groups[index]
	card := board.Card{
		ID: site.ID + "/" + group.Name, Name: fmt.Sprintf("%d of %s", group.Index, site.Name), Model: group.Model,
		Shares: site.Capacity.Instances[index] + len(group.Unhealthy), Free: max(site.Free.Instances[index], 0), Tenants: []board.Tenant{},
	}
	if group.Pooled {
		card.Name = fmt.Sprintf("pool of %d on %s", group.Cards, site.Name)
	}
	tenant := func(id, name string, shares int) board.Tenant {
		return board.Tenant{
			ID: id, Name: name, Shares: float64(shares),
			MemoryBytes: uint64(shares*group.ShareMiB) << 20, ComputePercent: 100 * float64(shares) / float64(group.Shares),
		}
	}
	var held, hidden int
	for _, allocation := range site.Allocations {
		shares := len(allocation.Instances[group.GroupID])
		if held += shares; !readable[allocation.Job.Namespace] {
			hidden += shares
		} else if shares > 0 {
			card.Tenants = append(card.Tenants, tenant(fmt.Sprintf("%.8s", allocation.ID), allocation.Job.String(), shares))
		}
	}
	if hidden > 0 {
		card.Tenants = append(card.Tenants, tenant("", "(other namespaces)", hidden))
	}
	card.Stranded = max(card.Shares-held-card.Free, 0)
	switch {
	case !site.Open:
		card.Close("the node takes no allocations")
	case card.Free > 0 && (site.Free.CPU < leastCPU || site.Free.MemoryMB < leastMemoryMB):
		card.Close("the node has no CPU or memory left")
	case len(group.Unhealthy) > 0:
		card.Problem = "unhealthy or cordoned"
	}
	return card
}
