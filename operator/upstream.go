package operator

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/nomadclient"
	"github.com/prorata-gpu/prorata/operator/connlimit"
)

const (
	// DefaultMaxConnections leaves 20 of the 100 connections that Nomad allows an address to the host's other clients.
	DefaultMaxConnections = 80
	// minMaxConnections is the smallest limit that gives each kind of request a connection or two.
	minMaxConnections = 24
	// ownConnections covers the event stream, a listing, the stats requests, the queue and the leader's lock.
	ownConnections = 12

	// pollInterval is how long a blocking query waits for a connection before it is answered without blocking.
	pollInterval = time.Second
	// streamWait is how long a stream waits for a connection before it is refused.
	streamWait = 2 * time.Second
)

// upstream holds the operator's connection pools to Nomad. They are bulkheads: each kind of request has its own pool,
// so none can starve another.
type upstream struct {
	// jobs carries admission's reads, and the jobs themselves.
	jobs http.RoundTripper
	// requests carries short requests to the servers, and clientRequests those that Nomad forwards to a client,
	// which hang while that client is unreachable.
	requests, clientRequests http.RoundTripper
	// blocking and streams fail with [connlimit.ErrFull].
	blocking, streams http.RoundTripper

	// submitter uses jobs, and reader uses requests. Neither has a token of its own.
	submitter, reader *nomad.Client
}

// newUpstream divides a connection limit among the pools; zero is no limit. It also limits the operator's own client.
func newUpstream(connection *nomadclient.Connection, limit int) (*upstream, error) {
	if limit == 0 {
		shared := connection.Transport
		return &upstream{
			jobs: shared, requests: shared, clientRequests: shared, blocking: shared, streams: shared,
			submitter: connection.Bare, reader: connection.Bare,
		}, nil
	}
	if limit < minMaxConnections {
		return nil, fmt.Errorf("--max-nomad-connections is %d; give at least %d, or 0 for no limit",
			limit, minMaxConnections)
	}
	base, ok := connection.Transport.(*http.Transport)
	if !ok {
		return nil, fmt.Errorf("cannot limit the connections of a %T", connection.Transport)
	}

	forCallers := limit - ownConnections
	percent := func(n int) int { return forCallers * n / 100 }
	jobs := percent(15)
	requests := percent(12)
	clientRequests := percent(10)
	blocking := percent(24)
	u := &upstream{
		jobs:           connlimit.Queued(base, jobs),
		requests:       connlimit.Queued(base, requests),
		clientRequests: connlimit.Queued(base, clientRequests),
		blocking:       connlimit.Bounded(base, blocking, pollInterval),
		streams:        connlimit.Bounded(base, forCallers-jobs-requests-clientRequests-blocking, streamWait),
	}
	connlimit.Apply(base, ownConnections) // last, so that the copies do not inherit its limit

	client := func(transport http.RoundTripper) (*nomad.Client, error) {
		httpClient := &http.Client{Transport: nomadclient.GuardShutdown(transport)}
		return nomad.NewClient(&nomad.Config{Address: connection.URL.String(), HttpClient: httpClient})
	}
	var submitterErr, readerErr error
	u.submitter, submitterErr = client(u.jobs)
	u.reader, readerErr = client(u.requests)
	return u, errors.Join(submitterErr, readerErr)
}
