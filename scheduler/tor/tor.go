// Package tor places the members of a multi-node job so that its traffic stays under one top-of-rack switch (ToR), or
// else does not collide with other jobs' traffic in the spine. A job "crosses" at a ToR if it has members both there
// and under another ToR. The rules are those of Huawei's ToR affinity, and do not depend on the kind of accelerator: a
// server is either free or not, and takes one member. The package does no I/O.
package tor

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Handler names a set of rules.
type Handler string

const (
	// Single is for a network with no spine: a job stays under one ToR.
	Single Handler = "single"
	// V1 lets one job cross at each ToR, and spreads a job evenly over the slices.
	V1 Handler = "v1"
	// V2 gives a crossing job ToRs of its own, and shares a few for what is left over.
	V2 Handler = "v2"
)

// Affinity is a job's ToR affinity policy.
type Affinity string

const (
	// None places a job without regard to ToRs.
	None Affinity = ""
	// LargeModel waits until the strict rules can be met. With fewer than four members it is a fill
	// job, which stays under one ToR.
	LargeModel Affinity = "large-model-schema"
	// Normal tries the strict rules, and then looser ones.
	Normal Affinity = "normal-schema"
)

// minLargeMembers is the fewest members of a large-model job that may cross, whatever a ToR holds.
const minLargeMembers = 4

// ParseAffinity reads a job's label, in any letter case. "null" and the empty label are [None].
func ParseAffinity(label string) (Affinity, error) {
	switch affinity := Affinity(strings.ToLower(strings.TrimSpace(label))); affinity {
	case None, "null":
		return None, nil
	case LargeModel, Normal:
		return affinity, nil
	}
	return None, fmt.Errorf("%.40q is not a ToR affinity; use %s, %s or null", label, LargeModel, Normal)
}

// State is how crossing jobs use a ToR under [V2].
type State string

const (
	// Idle has no crossing job.
	Idle State = ""
	// Exclusive is held by one crossing job.
	Exclusive State = "exclusive"
	// Shared is open to several.
	Shared State = "shared"
	// Unhealthy is shared, and in use by a normal job's fallback. It is no hardware fault.
	Unhealthy State = "unhealthy"
)

// Server is a place for one member.
type Server struct {
	Name string
	// Slice is the position under the ToR. Servers in different slices take different paths through
	// the spine.
	Slice int
	// Free says that the server could take a member of the job that is being placed.
	Free bool
}

// ToR is a switch and its servers, from the point of view of the job that is being placed.
type ToR struct {
	Name string
	// Servers are in the order of their slices.
	Servers []Server
	State   State
	// Crossing says that another job has members both here and elsewhere, and CrossingLarge that one
	// such job is a large-model job.
	Crossing, CrossingLarge bool
}

// Fabric is a network and its rules. One with no ToRs has no topology.
type Fabric struct {
	Handler       Handler
	ServersPerToR int
	// SharedToRs is how many shared ToRs one job may use under [V2]: 1 or 2.
	SharedToRs int
	// ToRs are in the order of the topology, which settles ties.
	ToRs []ToR
}

// Job is a job to place, or one whose lost members need replacements.
type Job struct {
	// Affinity is the job's label, as [ParseAffinity] reads it.
	Affinity string
	Members  int
	// Running has the servers of the ranks that survive. It is empty for a new job.
	Running map[int]string
	// Confined says that the job was first placed under one ToR, which [V2] does not let it leave.
	Confined bool
}

// Outcome is the result of a placement.
type Outcome string

const (
	// Placed means that every rank has a server.
	Placed Outcome = "placed"
	// Waits means that the job does not fit now.
	Waits Outcome = "waits"
	// Refused means that the job is invalid.
	Refused Outcome = "refused"
)

// Plan is a job's placement, or the reason why it has none.
type Plan struct {
	Outcome Outcome `json:"outcome"`
	// Servers is the whole job in rank order.
	Servers []string `json:"servers"`
	Reason  string   `json:"reason"`
	// States are those that the job gives its ToRs for as long as it runs. Only a job that crosses
	// under [V2] has any.
	States map[string]State `json:"states,omitempty"`
}

// class is the kind of a job, which follows from its affinity and its size.
type class int

const (
	fill class = iota
	large
	normal
)

// Place finds a server for every member that lacks one, all or nothing. It does not change the fabric. A job with no
// affinity takes the first free servers.
func (f Fabric) Place(job Job) Plan {
	affinity, err := ParseAffinity(job.Affinity)
	if err != nil {
		return refusal(err)
	}
	if affinity != None && len(f.ToRs) == 0 {
		return refusal(fmt.Errorf("the job asks for %s, but there is no ToR topology", affinity))
	}
	s, err := newSearch(f, job)
	if err != nil {
		return refusal(err)
	}
	switch {
	case affinity == Normal:
		s.class = normal
	case job.Members >= minLargeMembers:
		s.class = large
	}

	var found choice
	switch replacing := len(job.Running) > 0; {
	case s.need == 0:
		found = choice{ok: true, reason: "every member is running"}
	case affinity == None:
		found = s.anywhere()
	case f.Handler == Single:
		found = s.singleLayer()
	case f.Handler == V1 && replacing:
		found = s.replaceV1()
	case f.Handler == V1:
		found = s.placeV1()
	case replacing:
		found = s.replaceV2(job.Confined)
	default:
		found = s.placeV2()
	}
	if !found.ok {
		return Plan{Outcome: Waits, Servers: []string{}, Reason: found.reason}
	}
	return s.plan(job, found, f.Handler == V2 && affinity != None)
}

func refusal(err error) Plan {
	return Plan{Outcome: Refused, Servers: []string{}, Reason: err.Error()}
}

// plan gives the chosen servers to the vacant ranks, lowest first.
func (s *search) plan(job Job, found choice, withStates bool) Plan {
	plan := Plan{Outcome: Placed, Servers: make([]string, job.Members), Reason: found.reason}
	next := found.slots
	for rank := range plan.Servers {
		plan.Servers[rank] = job.Running[rank]
		if plan.Servers[rank] == "" {
			plan.Servers[rank], next = next[0].Name, next[1:]
		}
	}
	states := map[string]State{}
	for _, member := range slices.Concat(s.survivors, found.slots) {
		states[member.rack.Name] = member.rack.State
	}
	maps.Copy(states, found.states)
	if withStates && len(states) > 1 {
		plan.States = states
	}
	return plan
}
