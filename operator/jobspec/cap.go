package jobspec

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"
)

const (
	// queueTarget is a node meta key that no node has, and works like gangTarget.
	queueTarget   = "${meta.prorata_queue}"
	queueHoldText = "held by the operator; see prorata explain --cluster"
	// capProperty is a literal, so it has the same value on every node. A distinct_property constraint on it caps the
	// group's allocations in the whole cluster, and leaves its count as the user wrote it.
	capProperty = "prorata_queue"

	// NoCap is the cap of a group that Nomad may place in full.
	NoCap = -1
)

// Cap is how many allocations of a group Nomad may place, with the group's state in the queue.
//
// Nomad replaces the running allocations of a group whose cap is below their number. A cap of zero is safe, since it
// can place no replacement. So a group is held first, and is capped again once its victims have been stopped.
type Cap struct {
	// Allocations is [NoCap], or zero for a group that is held.
	Allocations int `json:"-"`
	// Since is when the group joined the queue.
	Since time.Time `json:"since"`
	// Canaries is how many allocations it is waiting for beyond its count.
	Canaries int `json:"canaries,omitempty"`
	// Updated is a Raft index. The canaries are needed only while an allocation from before it is running.
	Updated uint64 `json:"updated,omitempty"`
	// Evicted is why it has lost allocations, if it has.
	Evicted string `json:"evicted,omitempty"`
}

// capRecord is stored as JSON in a constraint.
type capRecord struct {
	Cap
	// Update is the group's own update block, which the operator changes while there is a cap.
	Update *nomad.UpdateStrategy `json:"update,omitempty"`
}

func isQueueMark(constraint *nomad.Constraint) bool {
	return constraint.LTarget == queueTarget || constraint.LTarget == capProperty
}

func queueHold() *nomad.Constraint { return nomad.NewConstraint(queueTarget, "=", queueHoldText) }

// readRecord decodes the JSON in a group's "!=" constraint on a target, and reports whether there is one.
func readRecord(group *nomad.TaskGroup, target string, into any) bool {
	return slices.ContainsFunc(group.Constraints, func(c *nomad.Constraint) bool {
		return c.LTarget == target && c.Operand == "!=" && json.Unmarshal([]byte(c.RTarget), into) == nil
	})
}

// writeRecord replaces a group's constraints on a target with a record, or with nothing if that is nil.
func writeRecord(group *nomad.TaskGroup, target string, record any) {
	group.Constraints = without(group.Constraints, func(c *nomad.Constraint) bool { return c.LTarget == target })
	if record != nil {
		text, _ := json.Marshal(record) // every record's type marshals
		group.Constraints = append(group.Constraints, nomad.NewConstraint(target, "!=", string(text)))
	}
}

// CapOf returns a group's cap.
func CapOf(group *nomad.TaskGroup) Cap {
	var record capRecord
	readRecord(group, queueTarget, &record)
	record.Allocations = NoCap
	for _, constraint := range group.Constraints {
		if n, err := strconv.Atoi(constraint.RTarget); err == nil && constraint.LTarget == capProperty {
			record.Allocations = max(n, 0)
		} else if *constraint == *queueHold() {
			record.Allocations = 0
		}
	}
	return record.Cap
}

// ownUpdate returns a group's update block as its user wrote it.
func ownUpdate(group *nomad.TaskGroup) *nomad.UpdateStrategy {
	var record capRecord
	if readRecord(group, queueTarget, &record) {
		return record.Update
	}
	return group.Update
}

// effectiveUpdate returns a service group's update block with every field set. A registered job no longer has the
// values that the group has inherited from it.
func (j *Job) effectiveUpdate(group *nomad.TaskGroup) *nomad.UpdateStrategy {
	update := nomad.DefaultUpdateStrategy()
	if valueOr(j.CreateIndex, 0) == 0 {
		update.Merge(j.Update)
	} else if group.Update == nil {
		update.MaxParallel = new(0) // it has no deployments
	}
	update.Merge(group.Update)
	return update
}

// LosesAutoRevert reports whether a group's cap has turned off the auto_revert that its user set.
func LosesAutoRevert(group *nomad.TaskGroup) bool {
	own := valueOr(ownUpdate(group), nomad.UpdateStrategy{})
	return CapOf(group).Allocations != NoCap && valueOr(own.AutoRevert, false)
}

// SetCap caps a group, holds it, or lifts its cap.
func (j *Job) SetCap(group *nomad.TaskGroup, limit Cap) {
	if j.Kind() == nomad.JobTypeService { // Nomad fills in a system group's block, and then requires it
		group.Update = ownUpdate(group)
	}
	group.Constraints = without(group.Constraints, isQueueMark)
	if limit.Allocations == NoCap {
		return
	}
	limit.Since = limit.Since.UTC().Truncate(time.Millisecond)
	if j.Kind() == nomad.JobTypeService {
		group.Update = j.effectiveUpdate(group)
	}
	writeRecord(group, queueTarget, capRecord{limit, group.Update})

	// A deployment that cannot finish must not bring back a version that has no cap.
	update := valueOr(group.Update, nomad.UpdateStrategy{})
	update.AutoRevert = new(false)
	if limit.Allocations > 0 {
		group.Constraints = append(group.Constraints,
			nomad.NewConstraint(capProperty, nomad.ConstraintDistinctProperty, strconv.Itoa(limit.Allocations)))
		// Nomad counts the waiting allocations against max_parallel, and would have none left for a rolling update.
		if parallel, count := valueOr(update.MaxParallel, 0), Count(group); parallel > 0 {
			update.MaxParallel = new(max(min(parallel+count-limit.Allocations, count), parallel))
		}
	} else {
		group.Constraints = append(group.Constraints, queueHold())
		// While it waits for canaries, Nomad replaces a stopped allocation from the previous version, which is not
		// held. And with no deployment, `nomad job run` returns and the job can be scaled.
		update.MaxParallel, update.Canary, update.AutoPromote = new(0), new(0), new(false)
	}
	if j.Kind() == nomad.JobTypeService {
		group.Update = &update
	}
}

// HoldOtherGroups keeps all of a job's groups from being placed, or lets them be. A batch job needs that while its
// GPU groups wait: releasing those makes a new version, in which Nomad would run its finished groups again.
func (j *Job) HoldOtherGroups(held bool) {
	j.Constraints = without(j.Constraints, isQueueMark)
	if held {
		j.Constraints = append(j.Constraints, queueHold())
	}
}

// KeepCaps gives a job the caps, holds and retired groups of another version.
func (j *Job) KeepCaps(from *Job) {
	j.HoldOtherGroups(slices.ContainsFunc(from.Constraints, isQueueMark))
	for _, group := range j.TaskGroups {
		if old := from.Group(Name(group)); old != nil && !isKeeper(group) {
			j.SetCap(group, CapOf(old))
			if retiredCount(old) == Count(group) && Count(group) > 0 {
				Retire(group)
			}
		}
	}
}

// IsCap is like [IsOperatorConstraint], but only for a cap or the hold of a group.
func IsCap(text string) bool {
	return strings.HasPrefix(text, queueTarget) ||
		strings.HasPrefix(text, nomad.ConstraintDistinctProperty+": "+capProperty+"=")
}
