package operator

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/base/escape"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
	"github.com/prorata-gpu/prorata/operator/jobspec"
	"github.com/prorata-gpu/prorata/operator/planner"
)

// QueuePath is where the operator serves the queue, as JSON.
const QueuePath = "/v1/prorata/queue"

func (h *apiHandler) serveQueue(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet {
		http.Error(w, "prorata: the queue is read-only; to remove a job from it, stop the job",
			http.StatusMethodNotAllowed)
		return
	}
	region := r.URL.Query().Get("region")
	if own, err := h.serves(r.Context(), region); err != nil {
		h.fail(w, err)
		return
	} else if !own {
		http.Error(w, fmt.Sprintf(
			"prorata: this operator does not serve region %.60q; query the operator of that region", region),
			http.StatusNotFound)
		return
	}
	queue, err := h.QueueFor(r.Context(), tokenOf(r))
	if err != nil {
		h.fail(w, err)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = escape.NewJSONEncoder(w).Encode(queue) // an error means that the caller has disconnected
}

// QueueFor returns the queue, filtered for a token: the jobs that it may read, and the ToRs if it may read nodes.
// Nothing is cached, so a change to a policy applies at once.
func (o *Operator) QueueFor(ctx context.Context, token string) (planner.Queue, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	all, shown := o.Queue(), planner.Queue{Entries: []planner.Entry{}}
	query := (&nomad.QueryOptions{AuthToken: token, PerPage: 1}).WithContext(ctx)
	if _, _, err := o.upstream.reader.Namespaces().List(query); err != nil {
		return shown, err // any valid token may list namespaces
	}
	if o.Ready() != nil {
		return shown, Unready{errors.New(
			"the operator's view of the cluster is out of date; check its log for errors from Nomad's API, then retry")}
	}
	var failure error
	allowed := func(err error) bool {
		status := nomadclient.StatusOf(err)
		if err != nil && status != http.StatusForbidden && status != http.StatusNotFound {
			failure = err
		}
		return err == nil || nomadclient.StatusOf(err) == http.StatusNotFound
	}
	readable := map[string]bool{}
	mayRead := func(key jobspec.Key) bool {
		if _, asked := readable[key.Namespace]; !asked {
			_, err := o.readerClient(token, key).job(ctx)
			readable[key.Namespace] = allowed(err)
		}
		return readable[key.Namespace]
	}
	_, _, err := o.upstream.reader.Nodes().List(query)
	seesNodes := allowed(err)
	if seesNodes {
		shown.ToRs = all.ToRs
	}
	for _, entry := range all.Entries {
		if !mayRead(entry.Key) {
			continue
		}
		if entry.Behind != nil && !mayRead(*entry.Behind) {
			entry.Behind = nil
		}
		if !seesNodes {
			entry.Gangs = withoutToRs(entry.Gangs)
		}
		shown.Entries = append(shown.Entries, entry)
	}
	return shown, failure
}

func withoutToRs(gangs []planner.GangStatus) []planner.GangStatus {
	gangs = slices.Clone(gangs)
	for g := range gangs {
		gangs[g].Members = slices.Clone(gangs[g].Members)
		for m := range gangs[g].Members {
			gangs[g].Members[m].ToR = ""
		}
	}
	return gangs
}
