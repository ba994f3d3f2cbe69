package quota

import (
	"fmt"
	"slices"
	"time"
)

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// world is a cluster on a fake clock, which carries out what passes decide. It keeps its own account of the room.
type world struct {
	config  Config
	nodes   []Node
	jobs    []*job
	history History
	now     time.Time
	// killTimeout is how long a victim takes to stop.
	killTimeout time.Duration

	classes   map[string]*Class
	last      *Pass
	evictions []eviction
	serial    int
}

// job is a workload with a count.
type job struct {
	Workload
	name  string
	count int
	shape Shape
	// duration is how long an allocation runs. Zero is for ever.
	duration time.Duration
	gone     map[string]time.Time
	starts   int
}

type eviction struct {
	Victim
	victim, claimant *job
}

// gpuNode returns a node whose GPUs have 100 shares each.
func gpuNode(model string, gpus int) Node {
	gpu := Device{Kind: Kind{Model: model, Instances: 100, Worth: One}, Free: 100}
	return Node{Open: true, CPU: 100_000, MemoryMB: 100_000, Devices: slices.Repeat([]Device{gpu}, gpus)}
}

func newWorld(config Config, nodes ...Node) *world {
	return &world{config: config, nodes: nodes, now: epoch, classes: map[string]*Class{}}
}

// shape returns one with a block for each count, on the devices of a model or on any.
func (w *world) shape(model string, counts ...int) Shape {
	key := fmt.Sprint(model, len(counts))
	if w.classes[key] == nil {
		w.classes[key] = NewClass(w.nodes, len(counts), func(int) bool { return true }, func(_, n, d int) bool {
			return model == "" || w.nodes[n].Devices[d].Model == model
		})
	}
	return Shape{Class: w.classes[key], Counts: counts}
}

// submit adds a job of one allocation, which the caller may change before the next pass.
func (w *world) submit(team, name string, shares ...int) *job {
	w.serial++
	j := &job{name: name, count: 1, shape: w.shape("", shares...), gone: map[string]time.Time{}}
	j.Workload = Workload{Team: team, Priority: 50, Since: w.now.Add(time.Duration(w.serial))}
	w.jobs = append(w.jobs, j)
	return j
}

// place starts one allocation of a new job on a given GPU, as if Nomad had.
func (w *world) place(team, name string, node, device, shares int) *job {
	j := w.submit(team, name, shares)
	w.start(j, Seat{Node: node, Parts: []Part{{device, shares}}})
	return j
}

func (w *world) start(j *job, seat Seat) {
	w.serial++
	j.starts++
	j.Reclaimed = j.Reclaimed && j.missing() > 1
	j.Allocations = append(j.Allocations,
		Allocation{ID: fmt.Sprint(w.serial), Seat: seat, Created: w.now, Started: w.now})
	w.adjust(seat, -1)
}

func (w *world) adjust(seat Seat, sign int) {
	node := &w.nodes[seat.Node]
	node.CPU, node.MemoryMB = node.CPU+sign*seat.CPU, node.MemoryMB+sign*seat.MemoryMB
	for _, part := range seat.Parts {
		node.Devices[part.Device].Free += sign * part.Count
		if node.Devices[part.Device].Free < 0 || node.CPU < 0 || node.MemoryMB < 0 {
			panic(fmt.Sprintf("node %d is overfull: %+v", seat.Node, *node))
		}
	}
}

func (j *job) running() (count int) {
	for _, allocation := range j.Allocations {
		if !allocation.Leaving {
			count++
		}
	}
	return count
}

// missing is zero while a job's own allocations are stopping.
func (j *job) missing() int {
	if j.running() < len(j.Allocations) {
		return 0
	}
	return j.count - j.running()
}

// advance moves the clock, and ends the allocations that have finished or stopped by then.
func (w *world) advance(by time.Duration) {
	w.now = w.now.Add(by)
	for _, j := range w.jobs {
		j.Allocations = slices.DeleteFunc(j.Allocations, func(a Allocation) bool {
			finished := !a.Leaving && j.duration > 0 && w.now.Sub(a.Started) >= j.duration
			if finished {
				j.count--
			}
			if finished || a.Leaving && !w.now.Before(j.gone[a.ID]) {
				w.adjust(a.Seat, +1)
				return true
			}
			return false
		})
	}
	w.jobs = slices.DeleteFunc(w.jobs, func(j *job) bool { return j.count == 0 && len(j.Allocations) == 0 })
}

func (w *world) cluster() Cluster {
	cluster := Cluster{Nodes: w.nodes, Workloads: make([]*Workload, len(w.jobs))}
	for i, j := range w.jobs {
		j.Requests = nil
		if j.missing() > 0 {
			j.Requests = []Request{{Count: j.missing(), Options: []Shape{j.shape}, DistinctNodes: j.Whole}}
		}
		cluster.Workloads[i] = &j.Workload
	}
	return cluster
}

// pass runs the policy once, and reports whether it has started or evicted anything.
func (w *world) pass() (changed bool) {
	var standings []Standing
	if w.last != nil {
		standings = w.last.Standings
	}
	w.history = w.history.Advance(w.now, standings, w.config.HalfLife)
	w.last = Run(w.config, w.cluster(), w.history, w.now)

	evictions := len(w.evictions)
	for _, victim := range w.last.OverLimit {
		w.evict(victim, nil)
	}
	for i, j := range w.jobs {
		for _, victim := range w.last.Outcome(i).Victims {
			w.evict(victim, j)
		}
	}
	for i, j := range w.jobs {
		outcome := w.last.Outcome(i)
		if len(j.Nominated) > 0 || len(outcome.Victims) > 0 {
			if len(j.Nominated) == 0 {
				j.NominatedAt = w.now
			}
			j.Nominated = outcome.Reserved
		}
		for _, placement := range outcome.Start {
			w.start(j, placement.Seat)
			changed = true
		}
	}
	return changed || len(w.evictions) > evictions
}

func (w *world) evict(victim Victim, claimant *job) {
	j := w.jobs[victim.Workload]
	for _, allocation := range victim.Allocations {
		allocation.Leaving, j.gone[allocation.ID] = true, w.now.Add(w.killTimeout)
	}
	j.Reclaimed = j.Reclaimed || victim.Reason == ForGuarantee
	w.evictions = append(w.evictions, eviction{victim, j, claimant})
}

// settle runs passes at one moment until nothing changes. It reports whether that happens.
func (w *world) settle() bool {
	for range 1000 {
		changed := w.pass()
		w.advance(0)
		if !changed {
			return true
		}
	}
	return false
}

// used returns what each team's allocations hold of a model, or of all, apart from those that are leaving.
func (w *world) used(model string) map[string]GPUs {
	used := map[string]GPUs{}
	for _, j := range w.jobs {
		for _, allocation := range j.Allocations {
			for _, part := range allocation.Parts {
				if gpu := w.nodes[allocation.Node].Devices[part.Device]; !allocation.Leaving &&
					(model == "" || gpu.Model == model) {
					used[j.Team] += GPUs(part.Count) * One / GPUs(gpu.Instances)
				}
			}
		}
	}
	return used
}

// fits reports whether a job's next start has room, by trying every node. Its blocks must all be of one size.
func (w *world) fits(j *job) bool {
	nodes := 0
	for _, c := range j.shape.Class.candidates {
		node, blocks := w.nodes[c.node], 0
		for d := range c.devices[0].all {
			blocks += node.Devices[d].Free / j.shape.Counts[0]
		}
		if blocks >= len(j.shape.Counts) && node.CPU >= j.shape.CPU && node.MemoryMB >= j.shape.MemoryMB {
			nodes++
		}
	}
	return nodes > 0 && (!j.Whole || nodes >= j.count)
}

// size returns the GPUs of a job's next start.
func (j *job) size() GPUs {
	size := GPUs(j.shape.Counts[0]*len(j.shape.Counts)) * One / 100
	if j.Whole {
		return size * GPUs(j.count)
	}
	return size
}

// idleWaiters returns the jobs that are waiting although they fit and are within their overall limits.
func (w *world) idleWaiters() (idle []*job) {
	limits, used := map[string]GPUs{}, w.used("")
	for _, q := range w.config.Quotas {
		if q.Model == "" {
			limits[q.Namespace] = q.Limit
		}
	}
	for _, j := range w.jobs {
		limit, limited := limits[j.Team]
		if j.missing() > 0 && (!limited || used[j.Team]+j.size() <= limit) && w.fits(j) {
			idle = append(idle, j)
		}
	}
	return idle
}

// outcome returns what the last pass decided about a job, if none has ended since.
func (w *world) outcome(j *job) Outcome { return w.last.Outcome(slices.Index(w.jobs, j)) }
