package operator

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/operator/connlimit"
	"github.com/prorata-gpu/prorata/operator/teamview"
)

// jobRoutes are the path suffixes under /v1/job/ that Nomad treats as routes rather than as part of a job ID, and that
// need no admission.
var jobRoutes = []string{
	"/evaluate", "/allocations", "/evaluations", "/periodic/force", "/summary", "/dispatch/payload",
	"/versions", "/deployments", "/deployment", "/stable", "/services", "/submission",
	"/actions", "/action", "/tag",
}

var errTooManyStreams = errors.New("too many log and file streams are open through the operator; " +
	"close one, connect to Nomad directly, or raise --max-nomad-connections")

// apiHandler serves Nomad's API as a reverse proxy with admission control. It adds no credential to the requests that
// it forwards.
type apiHandler struct {
	*Operator
	proxy *proxy
	page  http.Handler
	views http.Handler
	// via is this operator's value of the Via header, which detects proxy loops.
	via string
	// These semaphores limit the job requests that are open, that have a large body, and that are in admission.
	requestSlots, largeBodySlots, admissionSlots chan struct{}
}

// Handler serves Nomad's API, the queue under [QueuePath], and the cluster dashboard under [PagePath].
func (o *Operator) Handler() http.Handler {
	h := &apiHandler{
		Operator: o, via: "1.1 prorata-" + rand.Text()[:8],
		requestSlots:   make(chan struct{}, maxAdmissions+maxWaiting),
		largeBodySlots: make(chan struct{}, maxLargeBodies),
		admissionSlots: make(chan struct{}, maxAdmissions),
	}
	h.page, h.views = h.newDashboard(), teamview.Handler(h.teamViewOf, h.fail)
	h.proxy = &proxy{upstream: o.upstream, target: o.Nomad.URL, via: h.via, log: o.Log, fail: h.fail}
	return h
}

func (h *apiHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	id, underJob := strings.CutPrefix(r.URL.Path, "/v1/job/")
	otherRoute := slices.ContainsFunc(jobRoutes, func(route string) bool {
		return strings.HasSuffix(id, route)
	})
	switch writes := r.Method == http.MethodPut || r.Method == http.MethodPost; {
	case slices.Contains(r.Header.Values("Via"), h.via):
		http.Error(w, "prorata: the operator's NOMAD_ADDR points back to the operator; "+
			"set it to the address of a Nomad agent", http.StatusLoopDetected)
	case r.URL.Path == QueuePath:
		h.serveQueue(w, r)
	case teamview.Serves(r.URL.Path):
		h.views.ServeHTTP(w, r)
	case strings.HasPrefix(r.URL.Path+"/", PagePath):
		h.page.ServeHTTP(w, r)
	case !h.PassOnly && writes && (r.URL.Path == validatePath || underJob && strings.HasSuffix(id, dispatchRoute)):
		h.serveJob(w, r, id)
	case !h.PassOnly && underJob && !otherRoute && isPurge(r):
		h.stopBeforePurge(r, id)
		h.proxy.ServeHTTP(w, r)
	case h.PassOnly || !writes || r.URL.Path != "/v1/jobs" && (!underJob || otherRoute):
		h.proxy.ServeHTTP(w, r)
	default:
		h.serveJob(w, r, id)
	}
}

// fail writes an error response. An error from Nomad is relayed unchanged, and any other gets a status by its type.
func (h *apiHandler) fail(w http.ResponseWriter, err error) {
	status := http.StatusBadGateway
	if response, ok := errors.AsType[nomad.UnexpectedResponseError](err); ok && response.HasStatusCode() {
		http.Error(w, response.Body(), response.StatusCode())
		return
	} else if _, ok := errors.AsType[Refusal](err); ok {
		status = http.StatusBadRequest
	} else if _, ok := errors.AsType[Unready](err); ok {
		status = http.StatusServiceUnavailable
	} else if errors.Is(err, connlimit.ErrFull) {
		status, err = http.StatusTooManyRequests, errTooManyStreams
		w.Header().Set("Retry-After", "5")
	} else {
		err = fmt.Errorf("the operator cannot reach Nomad: %w", err)
	}
	http.Error(w, "prorata: "+err.Error(), status)
}

// tokenOf returns the token in a request's headers.
func tokenOf(r *http.Request) string {
	if token := r.Header.Get("X-Nomad-Token"); token != "" {
		return strings.TrimSpace(token)
	}
	if words := strings.Fields(r.Header.Get("Authorization")); len(words) > 1 && strings.EqualFold(words[0], "bearer") {
		return words[1]
	}
	return ""
}
