package monitor

import (
	"context"
	"errors"
	"sync"
	"time"
)

var errHung = errors.New("the driver does not answer")

// calls remembers which calls into vendors' libraries have not yet returned.
type calls struct {
	pending sync.Map
}

// within runs a call that cannot be cancelled, and gives up on it after a time. Its goroutine is
// then left behind, but only one for each key: until it returns, calls with that key fail at once.
func within[T any](ctx context.Context, c *calls, key string, limit time.Duration, call func() (T, error)) (T, error) {
	var nothing T
	if _, busy := c.pending.LoadOrStore(key, true); busy {
		return nothing, errHung
	}
	var value T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = call()
		c.pending.Delete(key)
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-time.After(limit):
		return nothing, errHung
	case <-ctx.Done():
		return nothing, ctx.Err()
	}
}
