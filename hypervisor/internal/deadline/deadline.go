// Package deadline gives up on calls that can hang: those into a vendor's library, and those on a file or a
// process that a tenant can keep locked.
package deadline

import (
	"context"
	"errors"
	"sync"
	"time"
)

// ErrHung means that a call has not returned in time.
var ErrHung = errors.New("the driver is not responding")

// Calls remembers which calls have not yet returned.
type Calls struct {
	pending sync.Map
}

// Within runs a call that cannot be cancelled, and gives up on it after a time. Its goroutine is
// then left behind, but only one for each key: until it returns, calls with that key fail at once.
func Within[T any](
	ctx context.Context, c *Calls, key string, timeout time.Duration, call func() (T, error),
) (T, error) {
	var nothing T
	if _, busy := c.pending.LoadOrStore(key, true); busy {
		return nothing, ErrHung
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
	case <-time.After(timeout):
		return nothing, ErrHung
	case <-ctx.Done():
		return nothing, ctx.Err()
	}
}

// Run is [Within] for a call that returns only an error.
func Run(ctx context.Context, c *Calls, key string, timeout time.Duration, call func() error) error {
	_, err := Within(ctx, c, key, timeout, func() (struct{}, error) { return struct{}{}, call() })
	return err
}
