package deadline_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prorata-gpu/prorata/hypervisor/internal/deadline"
	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
)

func TestAHungCallBlocksOnlyItsOwnKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls deadline.Calls
		run := func(ctx context.Context, key string, lasts time.Duration) error {
			return deadline.Run(ctx, &calls, key, time.Second, func() error {
				time.Sleep(lasts)
				return nil
			})
		}
		ctx, start := t.Context(), time.Now()
		ht.ErrorIs(t, "a call that hangs", run(ctx, "a", time.Minute), deadline.ErrHung)
		ht.ErrorIs(t, "the next with its key", run(ctx, "a", 0), deadline.ErrHung)
		ht.ErrorIs(t, "one with another key", run(ctx, "b", 0), nil)
		ht.Equal(t, "the time for all three", time.Since(start), time.Second)

		cancelled, cancel := context.WithCancel(ctx)
		cancel()
		ht.ErrorIs(t, "a call that is given up", run(cancelled, "b", time.Second), context.Canceled)
		time.Sleep(time.Minute)
		ht.ErrorIs(t, "a call after the hung one has returned", run(ctx, "a", 0), nil)
	})
}
