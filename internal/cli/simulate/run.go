package simulate

import (
	"context"
	"math"
	"time"

	"github.com/prorata-gpu/prorata/scheduler"
)

// Outcome is the result of one arrival.
type Outcome struct {
	Job *Job
	// Placement is nil if the job was rejected.
	Placement *scheduler.Placement
	// Arrived is the GPU demand so far, and Allocated what is held after this arrival. Both are
	// percentages of the capacity.
	Arrived, Allocated float64
}

// Run is the result of one strategy on one seed's arrivals.
type Run struct {
	Outcomes []Outcome
	// Elapsed includes the scorer's learning, the decisions, and the capacity accounting.
	Elapsed time.Duration
}

// Run submits one seed's arrivals to an idle cluster. A job that fits is always placed, and one that does not is
// dropped. Run reports progress by calling advance with the fraction of the run that each batch of arrivals makes up.
func (e *Experiment) Run(
	ctx context.Context, strategy Strategy, seed int64, advance func(part float64),
) (run Run, err error) {
	if err := e.validate(); err != nil {
		return run, err
	}
	nodes, arrivals := e.generate(seed)
	cluster, err := scheduler.NewCluster(nodes, strategy.New(e.Jobs, seed))
	if err != nil {
		return run, err
	}
	const progressInterval = 256
	run.Outcomes = make([]Outcome, len(arrivals))
	departures := map[int][]*Outcome{}
	arrived := 0
	allocated := 0
	percent := 100 / float64(e.capacity())
	start := time.Now()
	for i, arrival := range arrivals {
		if i%progressInterval == 0 {
			if err := ctx.Err(); err != nil {
				return run, err
			}
			advance(float64(min(progressInterval, len(arrivals)-i)) / float64(len(arrivals)))
		}
		for _, ended := range departures[i] {
			if err := cluster.Release(*ended.Placement); err != nil {
				return run, err
			}
			allocated -= ended.Job.demand()
		}
		delete(departures, i)

		placement, err := place(ctx, cluster, arrival.Request())
		if err != nil {
			return run, err
		}
		arrived += arrival.demand()
		if placement != nil {
			allocated += arrival.demand()
		}
		if placement != nil && arrival.departsAt > 0 {
			departures[arrival.departsAt] = append(departures[arrival.departsAt], &run.Outcomes[i])
		}
		run.Outcomes[i] = Outcome{arrival.Job, placement, float64(arrived) * percent, float64(allocated) * percent}
	}
	run.Elapsed = time.Since(start)
	return run, nil
}

func place(ctx context.Context, cluster *scheduler.Cluster, request scheduler.Request) (*scheduler.Placement, error) {
	cluster.Observe(request)
	placement, err := cluster.Pick(ctx, request)
	if placement == nil {
		return nil, err
	}
	return placement, cluster.Commit(*placement)
}

// curve returns the allocated percentage at each step of the arrived percentage, starting from zero. A point is the
// mean over the arrivals that round to it. If none does, it repeats the last allocated value.
func (r Run) curve(step float64, points int) []float64 {
	curve := make([]float64, points)
	rest := r.Outcomes
	held := 0.0
	for i := range curve {
		sum, n := 0.0, 0
		for ; n < len(rest) && math.Round(rest[n].Arrived/step) <= float64(i); n++ {
			sum += rest[n].Allocated
			held = rest[n].Allocated
		}
		curve[i] = held
		rest = rest[n:]
		if n > 0 {
			curve[i] = sum / float64(n)
		}
	}
	return curve
}
