package operator

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/dashboard"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

// PagePath is the URL prefix of the cluster dashboard.
const PagePath = "/prorata/"

func (h *apiHandler) newDashboard() http.Handler {
	mux := http.NewServeMux()
	page := dashboard.Handler(func(w http.ResponseWriter, r *http.Request) (dashboard.Snapshot, bool) {
		b, err := h.dashboardFor(r.Context(), tokenOf(r))
		if err != nil {
			h.fail(w, err)
		}
		return b, err == nil
	}, &h.stats.history)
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
		b.Notes = []string{"To see GPUs and tenants, enter a Nomad token that has node:read."}
		return b, nil
	} else if err != nil {
		return b, err
	}

	err = o.addNodes(ctx, &b, token)
	return b, err
}

func (o *Operator) addNodes(ctx context.Context, b *dashboard.Snapshot, token string) error {
	statsByNode := o.stats.snapshot()
	readable := map[string]bool{}
	var unresponsive []string
	for _, site := range o.Cluster().Sites {
		stats := statsByNode[site.ID]
		for _, allocation := range slices.AppendSeq(slices.Clone(site.Allocations), maps.Values(stats.owners)) {
			if _, asked := readable[allocation.Job.Namespace]; asked {
				continue
			}
			// Nomad checks the token first, so 404 for a purged job also means that the namespace is readable.
			_, err := o.readerClient(token, allocation.Job).job(ctx)
			status := nomadclient.StatusOf(err)
			if err != nil && status != http.StatusForbidden && status != http.StatusNotFound {
				return err
			}
			readable[allocation.Job.Namespace] = status != http.StatusForbidden
		}
		addNode(b, site, stats, func(namespace string) bool { return readable[namespace] })
		if stats.err != nil {
			unresponsive = append(unresponsive, fmt.Sprintf("%s (%v)", site.Name, stats.err))
		}
	}
	if len(unresponsive) > 0 {
		b.Notes = []string{fmt.Sprintf("Usage is unknown on %d node(s), such as %s. Run \"prorata doctor\" there.",
			len(unresponsive), unresponsive[0])}
	}
	return nil
}
