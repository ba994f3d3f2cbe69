package operator

import (
	"context"
	"errors"
	"sync"
	"time"

	nomad "github.com/hashicorp/nomad/api"
)

const (
	// maxStatsRequests is how many nodes are asked for their stats at once.
	maxStatsRequests = 4
	// statsTimeout is when a node that has not answered is shown as silent.
	statsTimeout = 5 * time.Second
)

var (
	errStatsTimeout = errors.New("it does not answer")
	errStatsBusy    = errors.New("other nodes have yet to answer")
)

// statsPoller asks nodes for their stats. It never abandons a request: Nomad holds the connection until the node
// answers or is given up, so asking again would only take more of those that the queue and the leader's lock need.
type statsPoller struct {
	client *nomad.Client
	slots  chan struct{}
	record func(nodeID string, stats nodeStats)

	pending  sync.Map // the IDs of the nodes that are being asked
	requests sync.WaitGroup
}

// request starts a request, unless the node has one open. It waits for at most statsTimeout.
func (p *statsPoller) request(ctx context.Context, nodeID string) {
	if _, open := p.pending.Load(nodeID); open {
		return
	}
	select {
	case p.slots <- struct{}{}:
	case <-time.After(statsTimeout):
		p.record(nodeID, nodeStats{err: errStatsBusy})
		return
	case <-ctx.Done():
		return
	}
	p.pending.Store(nodeID, true)
	p.requests.Go(func() {
		p.fetch(ctx, nodeID)
		p.pending.Delete(nodeID)
		<-p.slots
	})
}

func (p *statsPoller) fetch(ctx context.Context, nodeID string) {
	late := time.AfterFunc(statsTimeout, func() { p.record(nodeID, nodeStats{err: errStatsTimeout}) })
	stats, err := p.client.Nodes().Stats(nodeID, new(nomad.QueryOptions).WithContext(ctx))
	late.Stop()
	if err != nil {
		p.record(nodeID, nodeStats{err: err})
		return
	}
	p.record(nodeID, parseStats(stats.DeviceStats, time.Now()))
}

// wait returns once the requests have ended, which they do with their context.
func (p *statsPoller) wait() { p.requests.Wait() }
