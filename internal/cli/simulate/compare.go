package simulate

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// MaxSeeds is the most runs that a strategy can have.
const MaxSeeds = 1000

// Plan says which runs to make.
type Plan struct {
	Strategies []Strategy
	// Seeds is how many there are, counting up from FirstSeed.
	Seeds     int
	FirstSeed int64
	// Parallel is how many runs go on at once. It changes no result but the speed.
	Parallel int
	// Progress, if set, is told what part of the work is done. Calls do not overlap.
	Progress func(part float64)
}

// Statistic is a mean over the seeds, with its standard deviation.
type Statistic struct {
	Mean      float64 `json:"mean"`
	Deviation float64 `json:"deviation"`
}

// Result is how a strategy performed. Its values are percentages.
type Result struct {
	Strategy string `json:"strategy"`
	// Allocated is a percentage of the GPU capacity: at the full load, or under churn the mean after the warm-up.
	Allocated Statistic `json:"allocated"`
	// AllocatedAt100 is set for a fill that goes beyond 100%.
	AllocatedAt100 *Statistic `json:"allocated_at_100,omitempty"`
	// JobsPlaced and MultiGPUPlaced are percentages of the jobs that arrive: up to 100% load in a fill, and after the
	// warm-up under churn. They are nil if no such job arrives.
	JobsPlaced     *float64 `json:"jobs_placed,omitempty"`
	MultiGPUPlaced *float64 `json:"multi_gpu_placed,omitempty"`
	// DecisionsPerSecond uses wall-clock time, and so is meaningful only with one run at a time.
	DecisionsPerSecond float64 `json:"-"`
	// Curve has the mean allocated percentage at each [Comparison.Step] of the arrived percentage.
	Curve []float64 `json:"curve"`
}

// Comparison is the result of each strategy in an experiment.
type Comparison struct {
	*Experiment `json:"-"`
	Seeds       int      `json:"seeds"`
	Step        float64  `json:"curve_step"`
	Results     []Result `json:"results"`
	// First is the first strategy's run on the first seed.
	First Run `json:"-"`
}

// jobCounts counts the jobs that arrived, and those that were placed.
type jobCounts struct{ placed, arrived int }

func (t *jobCounts) add(other jobCounts) {
	t.placed += other.placed
	t.arrived += other.arrived
}

func (t jobCounts) percent() *float64 {
	if t.arrived == 0 {
		return nil
	}
	return new(100 * float64(t.placed) / float64(t.arrived))
}

// summary is what is kept of a run.
type summary struct {
	curve       []float64
	allocated   float64
	jobs, multi jobCounts
	decisions   int
	elapsed     time.Duration
}

// Check reports why a plan cannot be run.
func (e *Experiment) Check(plan Plan) error {
	if plan.Seeds < 1 || plan.Seeds > MaxSeeds {
		return fmt.Errorf("the number of seeds must be from 1 to %d", MaxSeeds)
	}
	return e.validate()
}

// Compare executes a plan's runs, and summarizes them for each strategy.
func (e *Experiment) Compare(ctx context.Context, plan Plan) (Comparison, error) {
	if err := e.Check(plan); err != nil {
		return Comparison{}, err
	}
	step, points := e.axis()
	c := Comparison{Experiment: e, Seeds: plan.Seeds, Step: step}
	summaries := make([]summary, len(plan.Strategies)*plan.Seeds)
	var mu sync.Mutex
	var done float64
	advance := func(part float64) {
		mu.Lock()
		defer mu.Unlock()
		done += part
		if plan.Progress != nil {
			plan.Progress(min(done/float64(len(summaries)), 1))
		}
	}
	runs, ctx := errgroup.WithContext(ctx)
	runs.SetLimit(max(plan.Parallel, 1))
	for i := range summaries {
		runs.Go(func() error {
			run, err := e.Run(ctx, plan.Strategies[i/plan.Seeds], plan.FirstSeed+int64(i%plan.Seeds), advance)
			if err != nil {
				return err
			}
			summaries[i] = e.summarise(run, run.curve(step, points))
			if i == 0 {
				c.First = run
			}
			return nil
		})
	}
	if err := runs.Wait(); err != nil {
		return c, err
	}
	for i, strategy := range plan.Strategies {
		c.Results = append(c.Results, e.result(strategy.Name, summaries[i*plan.Seeds:][:plan.Seeds]))
	}
	return c, nil
}

// axis returns the step of the arrived percentage, and the number of points of a curve.
func (e *Experiment) axis() (step float64, points int) {
	if e.Mode == Fill {
		return 1, e.Load + 1
	}
	const steps = 200
	arrived := 100 * e.arrivals() * float64(e.totalDemand()) / float64(len(e.Jobs)) / float64(e.capacity())
	return max(arrived, 1) / steps, steps + 1
}

func (e *Experiment) summarise(run Run, curve []float64) summary {
	s := summary{curve: curve, allocated: curve[len(curve)-1], decisions: len(run.Outcomes), elapsed: run.Elapsed}
	counted := run.Outcomes
	switch e.Mode {
	case InOrder:
		s.allocated = counted[len(counted)-1].Allocated
	case Churn:
		counted = counted[int(warmUpLifetimes*e.population()):]
		s.allocated = 0
		for _, outcome := range counted {
			s.allocated += outcome.Allocated / float64(len(counted))
		}
	}
	for _, outcome := range counted {
		if e.Mode == Fill && outcome.Arrived > 100 {
			break
		}
		one := jobCounts{arrived: 1}
		if outcome.Placement != nil {
			one.placed = 1
		}
		s.jobs.add(one)
		if outcome.Job.GPUs > 1 {
			s.multi.add(one)
		}
	}
	return s
}

func (e *Experiment) result(name string, runs []summary) Result {
	r := Result{Strategy: name, Allocated: statistic(runs, func(s summary) float64 { return s.allocated })}
	for i := range runs[0].curve {
		r.Curve = append(r.Curve, statistic(runs, func(s summary) float64 { return s.curve[i] }).Mean)
	}
	if e.Mode == Fill && e.Load > 100 {
		r.AllocatedAt100 = new(statistic(runs, func(s summary) float64 { return s.curve[100] }))
	}
	var all summary
	for _, run := range runs {
		all.jobs.add(run.jobs)
		all.multi.add(run.multi)
		all.decisions += run.decisions
		all.elapsed += run.elapsed
	}
	r.JobsPlaced = all.jobs.percent()
	r.MultiGPUPlaced = all.multi.percent()
	r.DecisionsPerSecond = float64(all.decisions) / max(all.elapsed, 1).Seconds()
	return r
}

func statistic(runs []summary, of func(summary) float64) (f Statistic) {
	for _, run := range runs {
		f.Mean += of(run) / float64(len(runs))
	}
	for _, run := range runs {
		f.Deviation += math.Pow(of(run)-f.Mean, 2) / float64(max(len(runs)-1, 1))
	}
	f.Deviation = math.Sqrt(f.Deviation)
	return f
}
