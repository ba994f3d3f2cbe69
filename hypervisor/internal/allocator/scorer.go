package allocator

import (
	"context"
	"sync"

	"github.com/prorata-gpu/prorata/hypervisor/internal/placement"
	"github.com/prorata-gpu/prorata/scheduler"
)

// sharedScorer guards what the scorer has learned. Its lock is held only for computation.
type sharedScorer struct {
	mu     sync.Mutex
	scorer scheduler.Scorer
}

func (s *sharedScorer) teach(host placement.Host, r placement.Request) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return host.Teach(s.scorer, r)
}

func (s *sharedScorer) place(ctx context.Context, host placement.Host, r placement.Request) (placement.Result, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return host.Place(ctx, r, s.scorer)
}
