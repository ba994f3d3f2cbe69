// Package wait has sleeps and loops that end with a context.
package wait

import (
	"context"
	"time"
)

// Sleep pauses for a duration, or until ctx ends. It reports whether ctx is still live.
func Sleep(ctx context.Context, duration time.Duration) bool {
	timer := time.NewTimer(duration)
	defer timer.Stop()
	select {
	case <-ctx.Done():
	case <-timer.C:
	}
	return ctx.Err() == nil
}

// Every calls work after each pause of a period, until ctx ends. Slow work delays the next call.
func Every(ctx context.Context, period time.Duration, work func()) {
	for Sleep(ctx, period) {
		work()
	}
}
