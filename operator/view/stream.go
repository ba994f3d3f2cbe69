package view

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"github.com/prorata-gpu/prorata/internal/base/wait"
	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
)

const (
	// resyncPeriod bounds how long a missed event can matter.
	resyncPeriod = 5 * time.Minute
	// Nomad sends a heartbeat every 30 s.
	longestSilence = 45 * time.Second
	// retryPause doubles up to maxRetryPause while listings fail. It is also their period where there is no
	// event stream.
	retryPause    = time.Second
	maxRetryPause = 8 * time.Second
	// namespacesPeriod is how soon a new namespace is noticed.
	namespacesPeriod = time.Second
	// backlog is how many batches of events may wait. Nomad drops a reader that is 100 behind, and
	// then all must be listed again.
	backlog = 2048
)

var (
	errResync        = errors.New("it is time to list again")
	errStreamEnded   = errors.New("the event stream has ended")
	errStreamRefused = errors.New("the event stream is refused, so the cluster is listed every second: " +
		"the token lacks read-job in some namespace, whose shares then look free, or enable_event_broker is off")
)

// batch is the events of one index, or a heartbeat.
type batch struct {
	Index  uint64
	Events []struct {
		Topic                nomad.Topic
		Type, Key, Namespace string
		Payload              struct {
			Node, Allocation, Job json.RawMessage
			Deleted               bool
		}
	}
}

// Run follows the cluster until the context ends.
func (v *View) Run(ctx context.Context) {
	backoff := retryPause
	for {
		err := v.follow(ctx)
		pause := retryPause
		switch {
		case ctx.Err() != nil:
			return
		case errors.Is(err, errResync):
			pause, backoff = 0, retryPause
		case errors.Is(err, errStreamEnded):
			// Nomad ends a stream when the token that opened it expires, even if there is a new one by now.
			v.log.Debug("opening the event stream again", "cause", err)
			backoff = retryPause
		case errors.Is(err, errStreamRefused):
			v.report(err)
			backoff = retryPause
		default:
			v.report(ExplainDenial(ctx, v.client, err))
			pause, backoff = backoff, min(2*backoff, maxRetryPause)
		}
		if !wait.Sleep(ctx, pause) {
			return
		}
	}
}

// report records what keeps the view from following the cluster, or that nothing does, and logs each change.
func (v *View) report(problem error) {
	switch {
	case !v.failure.Set(problem):
	case problem == nil:
		v.log.Info("following the cluster")
	default:
		v.log.Warn("cannot follow the cluster", "error", problem)
	}
}

// follow subscribes and then lists, so that nothing falls between the two, and applies events for as
// long as they can be trusted. If Nomad refuses the stream, it lists once.
func (v *View) follow(outer context.Context) error {
	ctx, cancel := context.WithCancelCause(outer)
	defer cancel(nil)
	silence := time.AfterFunc(longestSilence, func() { cancel(errors.New("the event stream has gone silent")) })
	defer silence.Stop()
	resync := time.AfterFunc(resyncPeriod, func() { cancel(errResync) })
	defer resync.Stop()
	tasks, ctx := errgroup.WithContext(ctx)

	namespaces, err := v.namespacesIndex(ctx)
	if err != nil {
		return err
	}
	stream, first, err := v.subscribe(ctx)
	if err != nil {
		if _, err := v.list(outer); err != nil {
			return err
		}
		return fmt.Errorf("%w (%w)", errStreamRefused, err)
	}
	batches := make(chan batch, backlog)
	batches <- first
	tasks.Go(func() error { return stream.read(ctx, batches, func() { silence.Reset(longestSilence) }) })
	tasks.Go(func() error { return v.awaitNamespaces(ctx, namespaces) })
	// A stream that breaks does not end the listing: in a storm of events, none might ever finish.
	at, err := v.list(outer)
	if err == nil {
		v.report(nil)
	}
	for err == nil {
		select {
		case next := <-batches:
			err = v.apply(next, at)
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	cancel(err)
	_ = tasks.Wait() // its error is the cause above
	return err
}

// eventStream is nomad/api's own stream without its decoding, which turns each payload into maps first.
type eventStream struct {
	body    io.Closer
	decoder *json.Decoder
}

// subscribe waits for the heartbeat that starts a stream. Nomad answers 200 before it looks at the token, and
// refuses by closing the connection.
func (v *View) subscribe(ctx context.Context) (stream eventStream, first batch, err error) {
	body, err := v.client.Raw().Response("/v1/event/stream?topic=Node&topic=Allocation&topic=Job", everywhere(ctx, nil))
	if err != nil {
		return stream, first, err
	}
	stream = eventStream{body, json.NewDecoder(body)}
	if err := stream.decoder.Decode(&first); err != nil {
		return stream, first, errors.Join(err, body.Close())
	}
	return stream, first, nil
}

func (s eventStream) read(ctx context.Context, batches chan<- batch, heard func()) error {
	defer s.body.Close() //nolint:errcheck // it is only read
	for ; ; heard() {
		var next batch
		if err := s.decoder.Decode(&next); errors.Is(err, io.EOF) {
			return errStreamEnded
		} else if err != nil {
			return fmt.Errorf("read the event stream: %w", err)
		}
		select {
		case batches <- next:
		case <-ctx.Done():
			return nil
		}
	}
}

func (v *View) namespacesIndex(ctx context.Context) (uint64, error) {
	_, meta, err := v.client.Namespaces().List(everywhere(ctx, nil))
	if err != nil {
		return 0, fmt.Errorf("list the namespaces: %w", err)
	}
	return meta.LastIndex, nil
}

// awaitNamespaces ends the stream when the namespaces change: it covers only those that it began with. It polls,
// because Nomad would hold the connection of a blocking query that each failure abandons. Polling also notices an
// expired token, which a quiet stream does not.
func (v *View) awaitNamespaces(ctx context.Context, index uint64) error {
	for wait.Sleep(ctx, namespacesPeriod) {
		latest, err := v.namespacesIndex(ctx)
		if err != nil {
			return err
		}
		if latest != index {
			return errResync
		}
	}
	return nil
}

func (v *View) apply(next batch, at listed) (err error) {
	var changes []func()
	for _, event := range next.Events {
		key, payload := jobspec.Key{Namespace: event.Namespace, ID: event.Key}, event.Payload
		switch {
		case event.Topic == nomad.TopicNode && next.Index <= at.nodes:
		case event.Topic == nomad.TopicNode && event.Type == "NodeDeregistration":
			changes = append(changes, func() { v.dropNode(event.Key) })
		case event.Topic == nomad.TopicNode:
			var found nomad.Node
			err = json.Unmarshal(payload.Node, &found)
			node := cluster.NewNode(&found)
			changes = append(changes, func() { v.putNode(node) })
		case event.Topic == nomad.TopicAllocation && next.Index > at.allocations:
			var found allocation
			err = json.Unmarshal(payload.Allocation, &found)
			kept := found.keep()
			changes = append(changes, func() { v.putAllocation(kept) })
		case event.Topic == nomad.TopicJob && payload.Deleted:
			changes = append(changes, func() { v.dropJob(key, next.Index) })
		case event.Topic == nomad.TopicJob && next.Index > at.jobs:
			var seen seenJob
			seen, err = readJob(payload.Job)
			changes = append(changes, func() { v.putJob(key, seen) })
		}
		if err != nil {
			return fmt.Errorf("read an event of topic %s: %w", event.Topic, err)
		}
	}
	v.edit(func() {
		for _, change := range changes {
			change()
		}
		v.heard = time.Now()
	})
	return nil
}
