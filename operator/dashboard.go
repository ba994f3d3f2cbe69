package operator

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/dashboard"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
	"github.com/prorata-gpu/prorata/operator/teamview"
)

// PagePath is the URL prefix of the cluster dashboard.
const PagePath = "/prorata/"

// nomadProbeTimeout is below the 4 s after which the browser reports that the operator itself is not responding.
const nomadProbeTimeout = 3 * time.Second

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
	b := dashboard.Snapshot{Title: "cluster", Devices: []dashboard.Device{}}
	seesNodes, err := o.mayReadNodes(ctx, token)
	if err != nil {
		return b, err
	}
	b.Queue, err = o.dashboardQueue(ctx, token)
	if err != nil {
		return b, err
	}
	if o.workloads.hasQuotas() {
		quotas, err := o.teams.As(token).Quotas(ctx, "")
		if denial, _ := errors.AsType[teamview.Error](err); err != nil && denial.Status != http.StatusForbidden {
			return b, err
		}
		quotas.AddTo(&b)
	}
	if !seesNodes {
		b.Notes = []string{"To see GPUs and tenants, enter a Nomad token that has node:read."}
		return b, nil
	}
	err = o.addNodes(ctx, &b, token)
	return b, err
}

// dashboardQueue returns the queued jobs that a token may read.
func (o *Operator) dashboardQueue(ctx context.Context, token string) ([]dashboard.Gang, error) {
	queue, err := o.QueueFor(ctx, token)
	gangs := []dashboard.Gang{}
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
		gangs = append(gangs, gang)
	}
	return gangs, err
}

// mayReadNodes is the dashboard's first request to Nomad, so it also finds out soon if Nomad has stopped.
func (o *Operator) mayReadNodes(ctx context.Context, token string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, nomadProbeTimeout)
	defer cancel()
	_, _, err := o.upstream.reader.Nodes().List((&nomad.QueryOptions{AuthToken: token, PerPage: 1}).WithContext(ctx))
	switch {
	case nomadclient.StatusOf(err) == http.StatusForbidden:
		return false, nil
	case errors.Is(err, context.DeadlineExceeded):
		return false, Unready{errors.New("the operator is running, but Nomad is not responding to it")}
	}
	return err == nil, err
}

func isOffline(d dashboard.Device) bool { return d.Offline != "" }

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
		before := len(b.Devices)
		addNode(b, site, stats, func(namespace string) bool { return readable[namespace] })
		if stats.err != nil && !slices.ContainsFunc(b.Devices[before:], isOffline) { // that has its own line
			unresponsive = append(unresponsive, fmt.Sprintf("%s (%v)", site.Name, stats.err))
		}
	}
	if len(unresponsive) > 0 {
		where := "node " + unresponsive[0]
		if len(unresponsive) > 1 {
			where = fmt.Sprintf("%d nodes, such as %s", len(unresponsive), unresponsive[0])
		}
		b.Notes = []string{"Usage is unknown on " + where + `. Run "prorata doctor" there.`}
	}
	b.AddThrashingNotes()
	return nil
}
