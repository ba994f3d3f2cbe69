package operator

import (
	"math"
	"slices"
	"sync"
	"time"

	"github.com/prorata-gpu/prorata/operator/jobspec"
	"github.com/prorata-gpu/prorata/operator/planner"
	"github.com/prorata-gpu/prorata/operator/view"
)

// promiseLife is how long seats are kept for allocations that do not appear.
const promiseLife = 10 * time.Second

// promises keeps the seats of steered jobs until their allocations show in the view. Without it, a
// burst of jobs would all be sent to the same card.
type promises struct {
	view *view.View
	mu   sync.Mutex
	open []*promise
}

type promise struct {
	job     jobspec.Key
	group   string
	seats   []planner.Seat
	after   uint64 // the index of the job's last allocation before the promise
	expires time.Time
}

func (p *promises) make(job jobspec.Key, group string, seats []planner.Seat) *promise {
	_, after := p.view.Newer(job, group, math.MaxUint64)
	made := &promise{job, group, seats, after, time.Now().Add(promiseLife)}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.open = append(p.open, made)
	return made
}

func (p *promises) withdraw(made []*promise) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.open = slices.DeleteFunc(p.open, func(open *promise) bool { return slices.Contains(made, open) })
}

// outstanding returns the seats that are still to be taken, and forgets the rest.
func (p *promises) outstanding() (seats []planner.Seat) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.open = slices.DeleteFunc(p.open, func(open *promise) bool {
		placed, _ := p.view.Newer(open.job, open.group, open.after)
		if placed >= len(open.seats) || time.Now().After(open.expires) {
			return true
		}
		seats = append(seats, open.seats[placed:]...)
		return false
	})
	return seats
}
