package operator

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/prorata-gpu/prorata/operator/jobspec"
)

const (
	// MaxJobBytes is the size of the largest request that registers or plans a job.
	MaxJobBytes = 8 << 20
	// maxAdmissions is how many such requests are processed at once, and maxWaiting is how many more may wait.
	maxAdmissions = 32
	maxWaiting    = 1024
	// A body that is over largeBodyBytes or of unknown length is large. At most maxLargeBodies are buffered at once.
	maxLargeBodies = 32
	largeBodyBytes = 128 << 10

	notePrefix = "* prorata: "
)

type forwardedJobKey struct{}

// serveJob handles a request that registers, plans, validates, dispatches, scales or reverts a job; rest is its path
// after /v1/job/. The body is read before the request takes an admission slot, so that a slow upload blocks no other
// job.
func (h *apiHandler) serveJob(w http.ResponseWriter, r *http.Request, rest string) {
	arrived := time.Now()
	ctx, cancel := context.WithTimeout(r.Context(), 2*callTimeout)
	defer cancel()
	r = r.Clone(ctx)
	select {
	case h.requestSlots <- struct{}{}:
		defer func() { <-h.requestSlots }()
	default:
		tooBusy(w)
		return
	}
	if r.ContentLength < 0 || r.ContentLength > largeBodyBytes {
		if !acquireSlot(ctx, w, h.largeBodySlots) {
			return
		}
		defer func() { <-h.largeBodySlots }()
	}
	body, ok := readBody(w, r)
	if !ok || !acquireSlot(ctx, w, h.admissionSlots) {
		return
	}
	defer func() { <-h.admissionSlots }()

	if r.URL.Path == validatePath {
		h.validate(w, r, body)
		return
	}
	if id, dispatches := strings.CutSuffix(rest, dispatchRoute); dispatches {
		if err := h.checkDispatch(ctx, r, id, body); err != nil {
			h.fail(w, err)
		} else {
			h.forward(w, r, body, nil)
		}
		return
	}
	var submission []byte
	if id, reverts := strings.CutSuffix(rest, revertRoute); reverts {
		submission = h.revertAsSubmission(ctx, r, id, body)
	} else if id, scales := strings.CutSuffix(rest, scaleRoute); scales {
		submission = h.scaleAsSubmission(ctx, r, id, body)
	} else {
		h.admit(w, r, body, arrived)
		return
	}
	if submission == nil {
		h.forward(w, r, body, nil)
		return
	}
	r.URL.Path, r.URL.RawPath = "/v1/jobs", ""
	h.admit(w, r, submission, arrived)
}

// admit runs admission on a request whose body has been read.
func (h *apiHandler) admit(w http.ResponseWriter, r *http.Request, body []byte, arrived time.Time) {
	request, err := jobspec.ParseRequest(body)
	if err != nil {
		h.forward(w, r, body, nil) // let Nomad report what is wrong with the body
		return
	}
	// The region, namespace and token follow Nomad's order of precedence.
	job := request.Job
	query := r.URL.Query()
	plan := strings.HasSuffix(r.URL.Path, "/plan")
	region := cmp.Or(request.Region, query.Get("region"), *cmp.Or(job.Region, new("")))
	if !h.Concerns(job) {
		h.forward(w, r, body, h.passThroughWarnings(r.Context(), job, region))
		return
	}
	job.Namespace = new(cmp.Or(query.Get("namespace"), request.Namespace, job.Key().Namespace))
	outcome, delay := "rejected", time.Duration(0)
	send := func(r *http.Request, body []byte, notes []string) bool {
		delay = time.Since(arrived)
		h.metrics.delay.Observe(delay.Seconds())
		if h.forward(w, r, body, notes) {
			outcome = "accepted"
		}
		return outcome == "accepted"
	}
	submission := Submission{
		Job: job, Plan: plan, PreserveCounts: request.PreserveCounts, PreserveResources: request.PreserveResources,
		Token:  cmp.Or(tokenOf(r), request.SecretID),
		Region: region,
		Send: func(job *jobspec.Job, notes []string) bool {
			body, err := request.With(job)
			if err != nil {
				h.fail(w, err)
				return false
			}
			return send(r, body, notes)
		},
	}
	if !plan && !request.EnforceIndex {
		submission.Evaluate = func(notes []string) bool {
			return send(evaluationRequest(r, job.Key(), submission.Token), nil, notes)
		}
	}
	err = h.Submit(r.Context(), submission)
	if _, refused := errors.AsType[Refusal](err); refused {
		outcome = "refused"
	}
	if err != nil {
		h.fail(w, err)
	}
	h.metrics.admissions.WithLabelValues(outcome).Inc()
	h.Log.Debug("job processed", "job", job.Key().String(), "plan", plan, "outcome", outcome, "delay", delay.String())
}

// evaluationRequest turns a request to register a job into one to evaluate it, which has the same kind of response.
func evaluationRequest(r *http.Request, job jobspec.Key, token string) *http.Request {
	r = r.Clone(r.Context())
	r.URL.Path, r.URL.RawPath = "/v1/job/"+job.ID+"/evaluate", ""
	r.URL.RawQuery = url.Values{"namespace": {job.Namespace}}.Encode()
	if token != "" {
		r.Header.Set("X-Nomad-Token", token) // it may have been in the body
	}
	return r
}

// acquireSlot waits on a semaphore, and responds with 429 if the context ends first.
func acquireSlot(ctx context.Context, w http.ResponseWriter, slots chan<- struct{}) bool {
	select {
	case slots <- struct{}{}:
		return true
	case <-ctx.Done():
		tooBusy(w)
		return false
	}
}

func tooBusy(w http.ResponseWriter) {
	w.Header().Set("Retry-After", "1")
	http.Error(w, "prorata: too many jobs are being submitted at once; retry shortly", http.StatusTooManyRequests)
}

// readBody reads a request's body within the size and time limits, and writes the error response if it cannot.
func readBody(w http.ResponseWriter, r *http.Request) ([]byte, bool) {
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(callTimeout)) // every net/http server supports deadlines
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, MaxJobBytes))
	_ = control.SetReadDeadline(time.Time{})
	if _, large := errors.AsType[*http.MaxBytesError](err); large {
		http.Error(w, fmt.Sprintf("prorata: the job is larger than the limit of %d MiB", MaxJobBytes>>20),
			http.StatusRequestEntityTooLarge)
	} else if err != nil {
		http.Error(w, "prorata: timed out reading the job", http.StatusRequestTimeout)
	}
	return body, err == nil
}

// forward proxies a request with a new body, and reports whether Nomad accepted it. The write deadline keeps a slow
// caller from blocking the queue, whose lock may be held while the response is written.
func (h *apiHandler) forward(w http.ResponseWriter, r *http.Request, body []byte, notes []string) bool {
	return h.forwardJob(w, r, body, &forwardedJob{notes: notes})
}

func (h *apiHandler) forwardJob(w http.ResponseWriter, r *http.Request, body []byte, forwarded *forwardedJob) bool {
	r = r.Clone(context.WithValue(r.Context(), forwardedJobKey{}, forwarded))
	r.Body = io.NopCloser(bytes.NewReader(body))
	r.ContentLength = int64(len(body))
	r.TransferEncoding = nil
	if forwarded.editsResponse() {
		r.Header.Del("Accept-Encoding")
	}
	control := http.NewResponseController(w)
	_ = control.SetWriteDeadline(time.Now().Add(callTimeout))
	defer control.SetWriteDeadline(time.Time{}) //nolint:errcheck // as above
	h.proxy.send(w, r, h.upstream.jobs)
	return forwarded.accepted
}

// forwardedJob travels in a proxied request's context. It carries admission's notes to the response, and the result
// back.
type forwardedJob struct {
	notes []string
	// invalid is admission's error, for a request that only validates the job.
	invalid  error
	accepted bool
}

func (f *forwardedJob) editsResponse() bool { return len(f.notes) > 0 || f.invalid != nil }

// addNotes appends admission's notes to the warnings in Nomad's response, which the Nomad CLI prints.
func addNotes(response *http.Response) error {
	forwarded, ok := response.Request.Context().Value(forwardedJobKey{}).(*forwardedJob)
	if !ok {
		return nil
	}
	forwarded.accepted = response.StatusCode == http.StatusOK
	if !forwarded.accepted || !forwarded.editsResponse() {
		return nil
	}
	var fields map[string]json.RawMessage
	err := errors.Join(json.NewDecoder(response.Body).Decode(&fields), response.Body.Close())
	if err != nil || fields == nil {
		return errors.Join(errors.New("Nomad's response is not a JSON object"), err) //nolint:staticcheck // a name
	}
	var warnings string
	_ = json.Unmarshal(fields["Warnings"], &warnings) // there may be none
	for _, note := range forwarded.notes {
		warnings = strings.TrimSpace(warnings + "\n" + notePrefix + note)
	}
	fields["Warnings"], _ = json.Marshal(warnings)
	if forwarded.invalid != nil {
		addValidationError(fields, "prorata: "+forwarded.invalid.Error())
	}
	body, err := json.Marshal(fields)
	response.Body = io.NopCloser(bytes.NewReader(body))
	response.ContentLength = int64(len(body))
	response.Header.Set("Content-Length", strconv.Itoa(len(body)))
	return err
}
