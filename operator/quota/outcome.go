package quota

import "time"

// Outcome is what a pass has decided about one workload.
type Outcome struct {
	// Start has the allocations that may start now.
	Start []Placement
	// StartsEverywhere lets a system workload start.
	StartsEverywhere bool
	// UpdateHeld means that its update would take its team over a limit, so none of the new version may start.
	UpdateHeld bool
	// Reserved has those that can start once others have left.
	Reserved []Placement
	// Victims are to be evicted to make that room. All of them are needed.
	Victims []Victim
	// Wait says why the rest of its requests cannot start.
	Wait Wait
	// Avoid lists the device models on which a further allocation would take its team over a limit.
	Avoid []string
}

// Placement is a seat for one allocation of a request, in one of its shapes.
type Placement struct {
	Request, Option int
	Seat
}

// Victim is some allocations to evict: one, or all those of a whole workload.
type Victim struct {
	// Workload is an index into the cluster's.
	Workload    int
	Allocations []*Allocation
	Reason      Reason
	// Lost is the work that the eviction throws away, in GPU-seconds.
	Lost float64
}

// Reason is why a victim is evicted.
type Reason string

// The reasons for an eviction.
const (
	ForLimit     Reason = "limit"
	ForGuarantee Reason = "guarantee"
	ForPriority  Reason = "priority"
)

// Wait is why a workload is waiting.
type Wait struct {
	Cause Cause
	// Model, Bound and Used describe the limit or the guarantee that the cause is about. Needed is the least that the
	// workload's next start would add to Used.
	Model               string
	Bound, Used, Needed GPUs
	// Until is when the next borrower reaches its minimum run time. It is set only with [Protected].
	Until time.Time
}

// Cause is a kind of [Wait]. The zero value is for a workload that is not waiting.
type Cause string

// The causes.
const (
	// AtLimit means that the team's limit has no room for it.
	AtLimit Cause = "limit"
	// OverLimit means that it alone is larger than the limit.
	OverLimit Cause = "larger_than_limit"
	// NoNode means that no open node meets its constraints.
	NoNode Cause = "no_node"
	// NoRoom means that it fits nowhere, and is beyond its team's guarantee.
	NoRoom Cause = "no_room"
	// Protected means that it is within the guarantee, and borrowers have yet to reach their minimum run time.
	Protected Cause = "min_run_time"
	// NoVictim means that it is within the guarantee, and evicting borrowers would not make room for it.
	NoVictim Cause = "no_victim"
	// MayReclaim means that it is within the guarantee, and has just been admitted. The next pass looks for victims.
	MayReclaim Cause = "may_reclaim"
	// Evicting means that room is reserved for it, and the allocations there have yet to stop.
	Evicting Cause = "evicting"
	// Deferred means that the pass has made as many decisions as it may, and the next one will go on.
	Deferred Cause = "deferred"
)
