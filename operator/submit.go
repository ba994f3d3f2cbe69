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
	"strconv"
	"strings"
	"time"

	"github.com/prorata-gpu/prorata/operator/jobspec"
)

const (
	// MaxJobBytes is the size of the largest request that registers or plans a job.
	MaxJobBytes = 8 << 20
	// maxAdmissions is how many such requests are worked on at once, and maxWaiting how many more may wait.
	maxAdmissions = 32
	maxWaiting    = 1024
	// Only maxLargeBodies of those that have over largeBodyBytes, or do not say, are read and kept at once.
	maxLargeBodies = 32
	largeBodyBytes = 128 << 10

	notePrefix = "* prorata: "
)

type forwardedJobKey struct{}

// serveJob receives a request that registers, plans or reverts a job. Rest is its path after /v1/job/.
// It is read before it takes a place among those that are worked on, so a slow caller holds up no other.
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

	if id, reverts := strings.CutSuffix(rest, revertRoute); reverts {
		submission := h.revertAsSubmission(ctx, r, id, body)
		if submission == nil {
			h.forward(w, r, body, nil)
			return
		}
		r.URL.Path = "/v1/jobs"
		r.URL.RawPath = ""
		body = submission
	}
	h.admit(w, r, body, arrived)
}

// admit answers a request that has arrived whole.
func (h *apiHandler) admit(w http.ResponseWriter, r *http.Request, body []byte, arrived time.Time) {
	request, err := jobspec.ParseRequest(body)
	if err != nil {
		h.forward(w, r, body, nil) // what is wrong with a body is for Nomad to say
		return
	}
	// These follow the order in which Nomad reads them.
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
	err = h.Submit(r.Context(), Submission{
		Job: job, Plan: plan, PreserveCounts: request.PreserveCounts, PreserveResources: request.PreserveResources,
		Token:  cmp.Or(tokenOf(r), request.SecretID),
		Region: region,
		Send: func(job *jobspec.Job, notes []string) bool {
			body, err := request.With(job)
			if err != nil {
				h.fail(w, err)
				return false
			}
			delay = time.Since(arrived)
			h.metrics.delay.Observe(delay.Seconds())
			if h.forward(w, r, body, notes) {
				outcome = "accepted"
			}
			return outcome == "accepted"
		},
	})
	if _, refused := errors.AsType[Refusal](err); refused {
		outcome = "refused"
	}
	if err != nil {
		h.fail(w, err)
	}
	h.metrics.admissions.WithLabelValues(outcome).Inc()
	h.Log.Debug("looked at a job", "job", job.Key().String(), "plan", plan, "outcome", outcome, "delay", delay.String())
}

// acquireSlot waits for a place, or answers that there is none.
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
	http.Error(w, "prorata: too many jobs are being submitted at once", http.StatusTooManyRequests)
}

// readBody reads a request within the limits of size and time, or answers it. The deadlines also keep
// a slow caller from holding up the queue, whose turn may be held while the answer is written.
func readBody(w http.ResponseWriter, r *http.Request) ([]byte, bool) {
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(callTimeout)) // every server of net/http has deadlines
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, MaxJobBytes))
	_ = control.SetReadDeadline(time.Time{})
	if _, large := errors.AsType[*http.MaxBytesError](err); large {
		http.Error(w, fmt.Sprintf("prorata: the job is larger than the limit of %d MiB", MaxJobBytes>>20),
			http.StatusRequestEntityTooLarge)
	} else if err != nil {
		http.Error(w, "prorata: the job did not arrive in time", http.StatusRequestTimeout)
	}
	return body, err == nil
}

// forward passes a request on with another body, and reports whether Nomad accepted it.
func (h *apiHandler) forward(w http.ResponseWriter, r *http.Request, body []byte, notes []string) bool {
	forwarded := &forwardedJob{notes: notes}
	r = r.Clone(context.WithValue(r.Context(), forwardedJobKey{}, forwarded))
	r.Body = io.NopCloser(bytes.NewReader(body))
	r.ContentLength = int64(len(body))
	r.TransferEncoding = nil
	if len(notes) > 0 {
		r.Header.Del("Accept-Encoding")
	}
	control := http.NewResponseController(w)
	_ = control.SetWriteDeadline(time.Now().Add(callTimeout))
	defer control.SetWriteDeadline(time.Time{}) //nolint:errcheck // as above
	h.proxy.send(w, r, h.upstream.jobs)
	return forwarded.accepted
}

// forwardedJob goes with a job to Nomad.
type forwardedJob struct {
	notes    []string
	accepted bool
}

// addNotes puts admission's notes among Nomad's warnings, which its command line prints.
func addNotes(response *http.Response) error {
	forwarded, ok := response.Request.Context().Value(forwardedJobKey{}).(*forwardedJob)
	if !ok {
		return nil
	}
	forwarded.accepted = response.StatusCode == http.StatusOK
	if !forwarded.accepted || len(forwarded.notes) == 0 {
		return nil
	}
	var fields map[string]json.RawMessage
	err := errors.Join(json.NewDecoder(response.Body).Decode(&fields), response.Body.Close())
	if err != nil || fields == nil {
		return errors.Join(errors.New("Nomad's answer is not a JSON object"), err) //nolint:staticcheck // a name
	}
	var warnings string
	_ = json.Unmarshal(fields["Warnings"], &warnings) // there may be none
	for _, note := range forwarded.notes {
		warnings = strings.TrimSpace(warnings + "\n" + notePrefix + note)
	}
	fields["Warnings"], _ = json.Marshal(warnings)
	body, err := json.Marshal(fields)
	response.Body = io.NopCloser(bytes.NewReader(body))
	response.ContentLength = int64(len(body))
	response.Header.Set("Content-Length", strconv.Itoa(len(body)))
	return err
}
