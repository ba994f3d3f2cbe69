package operator

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/operator/jobspec"
)

const (
	// MaxJobBytes is the size of the largest request that registers or plans a job.
	MaxJobBytes = 8 << 20
	// mostAdmissions is how many such requests are worked on at once, and mostWaiting how many more may wait.
	mostAdmissions = 32
	mostWaiting    = 1024

	notePrefix = "* prorata: "
)

// jobRoutes are the ends of the paths under /v1/job/ that Nomad does not take for part of a job's ID.
var jobRoutes = []string{
	"/evaluate", "/allocations", "/evaluations", "/periodic/force", "/summary", "/dispatch", "/dispatch/payload",
	"/versions", "/revert", "/deployments", "/deployment", "/stable", "/scale", "/services", "/submission",
	"/actions", "/action", "/tag",
}

// front is Nomad's API with admission in it. It adds no credential to what it passes on.
type front struct {
	*Operator
	proxy *httputil.ReverseProxy
	page  http.Handler
	// via marks the requests that have been here.
	via              string
	working, waiting chan struct{}
}

type notesKey struct{}

// Handler serves Nomad's API, the queue under [QueuePath], and the cluster's page under [PagePath].
func (o *Operator) Handler() http.Handler {
	f := &front{
		Operator: o, via: "1.1 prorata-" + rand.Text()[:8],
		working: make(chan struct{}, mostAdmissions), waiting: make(chan struct{}, mostAdmissions+mostWaiting),
	}
	f.page = f.newPage()
	f.proxy = &httputil.ReverseProxy{
		Transport: o.Nomad.Transport, FlushInterval: -1, ModifyResponse: addNotes,
		ErrorLog: o.Log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(o.Nomad.URL)
			r.SetXForwarded()
			r.Out.URL.RawQuery = r.In.URL.RawQuery
			r.Out.Header.Add("Via", f.via)
			if r.In.Header.Get("Origin") != "" {
				r.Out.Host = r.In.Host // Nomad compares the two before it opens a browser's websocket
			}
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) { f.fail(w, err) },
	}
	return f
}

func (f *front) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	id, underJob := strings.CutPrefix(r.URL.Path, "/v1/job/")
	otherRoute := slices.ContainsFunc(jobRoutes, func(route string) bool { return strings.HasSuffix(id, route) })
	switch writes := r.Method == http.MethodPut || r.Method == http.MethodPost; {
	case slices.Contains(r.Header.Values("Via"), f.via):
		http.Error(w, "prorata: the operator's own NOMAD_ADDR leads back to it; give it the address of a Nomad agent", http.StatusLoopDetected)
	case r.URL.Path == QueuePath:
		f.serveQueue(w, r)
	case strings.HasPrefix(r.URL.Path+"/", PagePath):
		f.page.ServeHTTP(w, r)
	case f.PassOnly || !writes || r.URL.Path != "/v1/jobs" && (!underJob || otherRoute):
		f.proxy.ServeHTTP(w, r)
	default:
		f.serveJob(w, r, strings.HasSuffix(r.URL.Path, "/plan"))
	}
}

func (f *front) serveJob(w http.ResponseWriter, r *http.Request, plan bool) {
	arrived := time.Now()
	ctx, cancel := context.WithTimeout(r.Context(), 2*callTimeout)
	defer cancel()
	r = r.WithContext(ctx)
	if !f.enter(ctx) {
		w.Header().Set("Retry-After", "1")
		http.Error(w, "prorata: too many jobs are being submitted at once", http.StatusTooManyRequests)
		return
	}
	defer func() { <-f.working; <-f.waiting }()

	body, ok := readBody(w, r)
	if !ok {
		return
	}
	request, err := jobspec.ParseRequest(body)
	if err != nil || !f.Concerns(request.Job) {
		f.forward(w, r, body, nil) // what is wrong with a body is for Nomad to say
		return
	}
	// These follow the order in which Nomad reads them.
	job, query := request.Job, r.URL.Query()
	job.Namespace = new(cmp.Or(query.Get("namespace"), request.Namespace, job.Key().Namespace))
	outcome, delay := "rejected", time.Duration(0)
	err = f.Submit(ctx, Submission{
		Job: job, Plan: plan, PreserveCounts: request.PreserveCounts, PreserveResources: request.PreserveResources,
		Token:  cmp.Or(tokenOf(r), request.SecretID),
		Region: cmp.Or(request.Region, query.Get("region"), *cmp.Or(job.Region, new(""))),
		Send: func(job *jobspec.Job, notes []string) bool {
			body, err := request.With(job)
			if err != nil {
				f.fail(w, err)
				return false
			}
			delay = time.Since(arrived)
			f.metrics.delay.Observe(delay.Seconds())
			if f.forward(w, r, body, notes) {
				outcome = "accepted"
			}
			return outcome == "accepted"
		},
	})
	if _, refused := errors.AsType[Refusal](err); refused {
		outcome = "refused"
	}
	if err != nil {
		f.fail(w, err)
	}
	f.metrics.admissions.WithLabelValues(outcome).Inc()
	f.Log.Debug("looked at a job", "job", job.Key().String(), "plan", plan, "outcome", outcome, "delay", delay.String())
}

func (f *front) enter(ctx context.Context) bool {
	select {
	case f.waiting <- struct{}{}:
	default:
		return false
	}
	select {
	case f.working <- struct{}{}:
		return true
	case <-ctx.Done():
		<-f.waiting
		return false
	}
}

// readBody reads a request within the limits of size and time, or answers it. The deadlines also keep
// a slow caller from holding up the queue, whose turn may be held while the answer is written.
func readBody(w http.ResponseWriter, r *http.Request) ([]byte, bool) {
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(callTimeout)) // every server of net/http has deadlines
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, MaxJobBytes))
	_ = control.SetReadDeadline(time.Time{})
	if _, large := errors.AsType[*http.MaxBytesError](err); large {
		http.Error(w, fmt.Sprintf("prorata: the job is larger than the limit of %d MiB", MaxJobBytes>>20), http.StatusRequestEntityTooLarge)
	} else if err != nil {
		http.Error(w, "prorata: the job did not arrive in time", http.StatusRequestTimeout)
	}
	return body, err == nil
}

// forward passes a request on with another body, and reports whether Nomad accepted it.
func (f *front) forward(w http.ResponseWriter, r *http.Request, body []byte, notes []string) bool {
	answer := &answer{notes: notes}
	r = r.Clone(context.WithValue(r.Context(), notesKey{}, answer))
	r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
	if len(notes) > 0 {
		r.Header.Del("Accept-Encoding")
	}
	control := http.NewResponseController(w)
	_ = control.SetWriteDeadline(time.Now().Add(callTimeout))
	defer control.SetWriteDeadline(time.Time{}) //nolint:errcheck // as above
	f.proxy.ServeHTTP(w, r)
	return answer.accepted
}

// answer goes with a job to Nomad.
type answer struct {
	notes    []string
	accepted bool
}

// addNotes puts admission's notes among Nomad's warnings, which its command line prints.
func addNotes(response *http.Response) error {
	answer, ok := response.Request.Context().Value(notesKey{}).(*answer)
	if !ok {
		return nil
	}
	if answer.accepted = response.StatusCode == http.StatusOK; !answer.accepted || len(answer.notes) == 0 {
		return nil
	}
	var fields map[string]json.RawMessage
	if err := errors.Join(json.NewDecoder(response.Body).Decode(&fields), response.Body.Close()); err != nil || fields == nil {
		return errors.Join(errors.New("Nomad's answer is not a JSON object"), err) //nolint:staticcheck // a name
	}
	var warnings string
	_ = json.Unmarshal(fields["Warnings"], &warnings) // there may be none
	for _, note := range answer.notes {
		warnings = strings.TrimSpace(warnings + "\n" + notePrefix + note)
	}
	fields["Warnings"], _ = json.Marshal(warnings)
	body, err := json.Marshal(fields)
	response.Body, response.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	response.Header.Set("Content-Length", strconv.Itoa(len(body)))
	return err
}

// fail answers with an error: Nomad's own as it came, and ours by its kind.
func (f *front) fail(w http.ResponseWriter, err error) {
	status := http.StatusBadGateway
	if response, ok := errors.AsType[nomad.UnexpectedResponseError](err); ok && response.HasStatusCode() {
		http.Error(w, response.Body(), response.StatusCode())
		return
	} else if _, ok := errors.AsType[Refusal](err); ok {
		status = http.StatusBadRequest
	} else if _, ok := errors.AsType[Unready](err); ok {
		status = http.StatusServiceUnavailable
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
