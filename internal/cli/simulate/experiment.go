package simulate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand"
	"slices"

	"github.com/prorata-gpu/prorata/scheduler"
)

// Mode is how jobs are offered.
type Mode int

const (
	// Fill is the openb protocol: the jobs and the nodes are shuffled, the list is grown or cut until
	// it asks for the load, and no job ends.
	Fill Mode = iota
	// InOrder submits the jobs once, with both lists in their original order.
	InOrder
	// Churn draws jobs from the list, and ends each after a random time, such that the load would be
	// running if all were placed.
	Churn
)

const (
	maxArrivals = 5_000_000
	// A churn run lasts churnLifetimes mean job lifetimes, of which the first warmUpLifetimes are not measured.
	churnLifetimes, warmUpLifetimes = 5, 3
)

// Experiment is a workload and a way to offer it.
type Experiment struct {
	Nodes []scheduler.Node
	Jobs  []Job
	Mode  Mode
	// Load is the GPU demand as a percentage of the capacity. InOrder does not use it.
	Load int
}

// capacity is in thousandths of a GPU.
func (e *Experiment) capacity() (milli int) {
	for _, node := range e.Nodes {
		milli += wholeGPU * len(node.GPUs)
	}
	return milli
}

func (e *Experiment) totalDemand() (milli int) {
	for i := range e.Jobs {
		milli += e.Jobs[i].demand()
	}
	return milli
}

// population is how many jobs of the list's mix make up the load.
func (e *Experiment) population() float64 {
	return float64(e.Load) / 100 * float64(e.capacity()) * float64(len(e.Jobs)) / float64(e.totalDemand())
}

// arrivals is about how many jobs a run offers.
func (e *Experiment) arrivals() float64 {
	switch e.Mode {
	case InOrder:
		return float64(len(e.Jobs))
	case Churn:
		// A small cluster needs more lifetimes to give a steady mean.
		return max(churnLifetimes*e.population(), 5000)
	default:
		return e.population()
	}
}

func (e *Experiment) validate() error {
	switch {
	case e.capacity() == 0:
		return errors.New("no node has a GPU")
	case len(e.Jobs) == 0:
		return errors.New("there are no jobs")
	case e.Mode == InOrder:
		return nil
	case e.Load < 1 || e.Load > 1000:
		return fmt.Errorf("the load is %d%%, and must be from 1 to 1000", e.Load)
	case e.totalDemand() == 0:
		return errors.New("no job requests a GPU, so --load cannot be reached; check the num_gpu column")
	case e.arrivals() > maxArrivals:
		return fmt.Errorf("a load of %d%% needs about %.0f jobs per run, but the limit is %d; lower --load",
			e.Load, e.arrivals(), maxArrivals)
	}
	return nil
}

// arrival is a job being offered.
type arrival struct {
	*Job
	// departsAt is the index of the arrival before which the job ends, or zero if it never ends.
	departsAt int
}

// generate returns the nodes and arrivals of one run. They are the same for every strategy.
func (e *Experiment) generate(seed int64) (nodes []scheduler.Node, arrivals []arrival) {
	rows := make([]arrival, len(e.Jobs))
	for i := range e.Jobs {
		rows[i].Job = &e.Jobs[i]
	}
	if e.Mode == InOrder {
		return e.Nodes, rows
	}
	// Sort first, so that the order of the files' rows does not affect the result.
	slices.SortStableFunc(rows, func(a, b arrival) int { return cmp.Compare(a.Name, b.Name) })
	byName := slices.SortedFunc(slices.Values(e.Nodes), func(a, b scheduler.Node) int {
		return cmp.Compare(a.Name, b.Name)
	})
	// This draws random numbers in the same sequence as FGD's simulator, which uses its first one for a log line. So a
	// seed reproduces the arrivals and the node order behind that seed's published results.
	random := rand.New(rand.NewSource(seed))
	random.Int()
	if e.Mode == Churn {
		arrivals = e.churn(rows, random)
	} else {
		arrivals = e.fill(rows, random)
	}
	nodes = make([]scheduler.Node, len(byName))
	for i, place := range random.Perm(len(nodes)) {
		nodes[place] = byName[i]
	}
	return nodes, arrivals
}

func (e *Experiment) fill(rows []arrival, random *rand.Rand) []arrival {
	arrivals := slices.Clone(rows)
	random.Shuffle(len(arrivals), func(i, j int) { arrivals[i], arrivals[j] = arrivals[j], arrivals[i] })
	demand := e.totalDemand()
	target := e.capacity() * e.Load / 100
	if demand >= target {
		for demand > target {
			at := len(arrivals) - 1 // the list is shuffled, and removing the last of a long one is cheaper
			if at < 1<<15 {
				at = random.Intn(len(arrivals))
			}
			demand -= arrivals[at].demand()
			arrivals = slices.Delete(arrivals, at, at+1)
		}
		return arrivals
	}
	for {
		drawn := rows[random.Intn(len(rows))]
		if demand+drawn.Milli > target { // Milli counts only one GPU, as in FGD's simulator
			return arrivals
		}
		demand += drawn.demand()
		arrivals = append(arrivals, drawn)
	}
}

func (e *Experiment) churn(rows []arrival, random *rand.Rand) []arrival {
	arrivals := make([]arrival, int(e.arrivals()))
	lifetime := e.population()
	for i := range arrivals {
		arrivals[i] = rows[random.Intn(len(rows))]
		arrivals[i].departsAt = i + max(int(math.Round(random.ExpFloat64()*lifetime)), 1)
	}
	return arrivals
}

// Unschedulable describes the jobs that would not fit even on the idle cluster, which usually indicates a mistake in
// the lists. It returns "" if there are none.
func (e *Experiment) Unschedulable(ctx context.Context) (string, error) {
	idle, err := scheduler.NewCluster(e.Nodes, scheduler.FirstFit{})
	if err != nil {
		return "", err
	}
	var unschedulable []*Job
	for i := range e.Jobs {
		if placement, err := idle.Pick(ctx, e.Jobs[i].Request()); err != nil {
			return "", err
		} else if placement == nil {
			unschedulable = append(unschedulable, &e.Jobs[i])
		}
	}
	if len(unschedulable) == 0 {
		return "", nil
	}
	decision, err := idle.Decide(ctx, unschedulable[0].Request())
	return fmt.Sprintf("%d job(s) fit no node even when it is idle; for %.40q %s",
		len(unschedulable), unschedulable[0].Name, decision), err
}
