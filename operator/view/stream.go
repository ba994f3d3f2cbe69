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

	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
)

const (
	// resyncPeriod bounds how long a missed event can matter.
	resyncPeriod = 5 * time.Minute
	// Nomad sends a heartbeat every 30 s.
	longestSilence = 45 * time.Second
	// retryPause is also the period of the listings where there is no event stream.
	retryPause = time.Second
	// backlog is how many batches of events may wait. Nomad drops a reader that is 100 behind, and
	// then all must be listed again.
	backlog = 2048
)

var errResync = errors.New("it is time to list again")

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
	for said := ""; ctx.Err() == nil; {
		err := v.follow(ctx)
		if errors.Is(err, errResync) || ctx.Err() != nil {
			continue
		}
		v.edit(func() { v.problem = err })
		if err.Error() != said {
			said = err.Error()
			v.log.Warn("cannot follow the cluster", "error", err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(retryPause):
		}
	}
}

// follow subscribes and then lists, so that nothing falls between the two, and applies events for as
// long as they can be trusted.
func (v *View) follow(outer context.Context) error {
	ctx, cancel := context.WithCancelCause(outer)
	defer cancel(nil)
	silence := time.AfterFunc(longestSilence, func() { cancel(errors.New("the event stream has gone silent")) })
	defer silence.Stop()
	resync := time.AfterFunc(resyncPeriod, func() { cancel(errResync) })
	defer resync.Stop()
	tasks, ctx := errgroup.WithContext(ctx)

	_, namespaces, err := v.client.Namespaces().List(everywhere(ctx, nil))
	if err != nil {
		return fmt.Errorf("list the namespaces: %w", err)
	}
	// This is nomad/api's own stream without its decoding, which turns each payload into maps first.
	stream, err := v.client.Raw().Response("/v1/event/stream?topic=Node&topic=Allocation&topic=Job", everywhere(ctx, nil))
	if err != nil {
		return errors.Join(fmt.Errorf("open the event stream, which needs read-job in every namespace: %w", err), v.Sync(outer))
	}
	batches := make(chan batch, backlog)
	tasks.Go(func() error { return read(ctx, stream, batches, func() { silence.Reset(longestSilence) }) })
	tasks.Go(func() error { return v.awaitNamespaces(ctx, namespaces.LastIndex) })
	// A stream that breaks does not end the listing: in a storm of events, none might ever finish.
	at, err := v.list(outer)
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

func read(ctx context.Context, stream io.ReadCloser, batches chan<- batch, heard func()) error {
	defer stream.Close() //nolint:errcheck // it is only read
	for decoder := json.NewDecoder(stream); ; heard() {
		var next batch
		if err := decoder.Decode(&next); err != nil {
			return fmt.Errorf("read the event stream: %w", err)
		}
		select {
		case batches <- next:
		case <-ctx.Done():
			return nil
		}
	}
}

// awaitNamespaces ends the stream when the namespaces change: it covers only those that it began with.
func (v *View) awaitNamespaces(ctx context.Context, index uint64) error {
	for {
		query := everywhere(ctx, nil)
		query.WaitIndex = index
		_, meta, err := v.client.Namespaces().List(query)
		if err != nil {
			return fmt.Errorf("watch the namespaces: %w", err)
		}
		if meta.LastIndex != index {
			return errResync
		}
	}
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
