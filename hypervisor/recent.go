package hypervisor

import "time"

const (
	recentPeriod = time.Hour
	maxRecent    = 256
)

// recent keeps the newest of some events for a while. Its zero value is ready for use.
type recent[T any] struct {
	events []event[T]
}

type event[T any] struct {
	at    time.Time
	value T
}

func (r *recent[T]) add(now time.Time, value T) {
	r.events = append(r.events[max(len(r.events)+1-maxRecent, 0):], event[T]{now, value})
}

// list returns a copy, oldest first.
func (r *recent[T]) list(now time.Time) (values []T) {
	for _, e := range r.events {
		if now.Sub(e.at) < recentPeriod {
			values = append(values, e.value)
		}
	}
	return values
}
