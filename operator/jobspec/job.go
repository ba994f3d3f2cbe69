// Package jobspec reads what a Nomad job asks of prorata, and writes the operator's decisions into it. It does no I/O.
//
// The job is the operator's only storage. Everything that the operator adds is marked, so that it can be told from what
// the user wrote and removed again. Nomad replaces a running allocation when its meta, templates or device blocks
// change, but not when its group's constraints or affinities do. State that must change while members are running is
// therefore kept in constraints and affinities.
package jobspec

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"
)

// The meta keys that a job may set.
const (
	MetaMemory       = "prorata_memory"
	MetaTFLOPS       = "prorata_tflops"
	MetaComputeLimit = "prorata_compute_limit"
	MetaQoS          = "prorata_qos"
	MetaGang         = "prorata_gang"
	MetaToRAffinity  = "prorata_tor_affinity"
)

// Key identifies a job by namespace and ID.
type Key struct {
	Namespace string `json:"namespace"`
	ID        string `json:"job"`
}

func (k Key) String() string { return k.Namespace + "/" + k.ID }

// Job is an editable job. Marshalling it preserves the fields that a newer Nomad has and nomad/api lacks.
type Job struct {
	*nomad.Job
	source json.RawMessage
}

// Parse reads a job's JSON.
func Parse(source json.RawMessage) (*Job, error) {
	job := &Job{source: source}
	if err := json.Unmarshal(source, &job.Job); err != nil {
		return nil, fmt.Errorf("cannot decode the job: %w", err)
	}
	if job.Job == nil || job.ID == nil {
		return nil, errors.New("the job has no ID")
	}
	if !job.wellFormed() {
		return nil, errors.New("a list in the job contains a null entry")
	}
	return job, nil
}

func (j *Job) wellFormed() bool {
	ok := noNils(j.TaskGroups) && noNils(j.Constraints) && noNils(j.Affinities)
	for _, group := range j.TaskGroups {
		ok = ok && noNils(group.Tasks) && noNils(group.Constraints) && noNils(group.Affinities)
		if !ok {
			return false
		}
		for _, task := range group.Tasks {
			ok = ok && noNils(task.Constraints) && noNils(task.Templates) && noNils(Devices(task))
			for _, block := range Devices(task) {
				ok = ok && noNils(block.Constraints) && noNils(block.Affinities)
			}
		}
	}
	return ok
}

func noNils[T any](list []*T) bool { return !slices.Contains(list, nil) }

// Copy returns a deep copy.
func (j *Job) Copy() *Job {
	return &Job{Job: clone(j.Job), source: j.source}
}

// clone deep-copies a nomad/api value through JSON. That cannot fail, because the value was decoded from JSON.
func clone[T any](value T) (copied T) {
	text, _ := json.Marshal(value)
	_ = json.Unmarshal(text, &copied)
	return copied
}

// Key returns the job's namespace and ID.
func (j *Job) Key() Key {
	return Key{cmp.Or(valueOr(j.Namespace, ""), nomad.DefaultNamespace), *j.ID}
}

// Stopped reports whether somebody has stopped the job.
func (j *Job) Stopped() bool { return valueOr(j.Stop, false) }

// Ended reports whether the job is stopped, or has nothing left to run.
func (j *Job) Ended() bool { return j.Stopped() || valueOr(j.Status, "") == "dead" }

// Kind returns the job's type, such as "batch".
func (j *Job) Kind() string { return cmp.Or(valueOr(j.Type, ""), nomad.JobTypeService) }

// Urgency returns the job's priority.
func (j *Job) Urgency() int { return cmp.Or(valueOr(j.Priority, 0), nomad.JobDefaultPriority) }

// Revision returns the job's Version, JobModifyIndex and CreateIndex.
func (j *Job) Revision() (version, modified, created uint64) {
	return valueOr(j.Version, 0), valueOr(j.JobModifyIndex, 0), valueOr(j.CreateIndex, 0)
}

// Submitted returns the time of the job's latest version.
func (j *Job) Submitted() time.Time { return time.Unix(0, valueOr(j.SubmitTime, 0)) }

// Launches reports whether the job is a periodic or parameterized parent, which only launches child jobs.
func (j *Job) Launches() bool {
	return j.ParameterizedJob != nil && !j.Dispatched || j.Periodic != nil
}

// IsChild reports whether a periodic or parameterized job has launched this one.
func (j *Job) IsChild() bool { return valueOr(j.ParentID, "") != "" }

// Group returns a group, or nil.
func (j *Job) Group(name string) *nomad.TaskGroup {
	for _, group := range j.TaskGroups {
		if Name(group) == name {
			return group
		}
	}
	return nil
}

// Task returns a task of a group, or nil.
func (j *Job) Task(group, name string) *nomad.Task {
	if g := j.Group(group); g != nil {
		for _, task := range g.Tasks {
			if task.Name == name {
				return task
			}
		}
	}
	return nil
}

// Preserve does ahead of time what Nomad does for `job run -preserve-counts` and -preserve-resources.
func (j *Job) Preserve(from *Job, counts, resources bool) {
	for _, group := range j.TaskGroups {
		if old := from.Group(Name(group)); old != nil && counts {
			group.Count = new(TotalCount(old))
		}
		for _, task := range group.Tasks {
			if old := from.Task(Name(group), task.Name); old != nil && resources {
				task.Resources = clone(old.Resources)
			}
		}
	}
}

// meta merges the meta of the job, the group and the task; the innermost wins. The task may be nil.
func (j *Job) meta(group *nomad.TaskGroup, task *nomad.Task) map[string]string {
	all := map[string]string{}
	maps.Copy(all, j.Meta)
	maps.Copy(all, group.Meta)
	if task != nil {
		maps.Copy(all, task.Meta)
	}
	return all
}

// Name returns a group's name.
func Name(group *nomad.TaskGroup) string { return valueOr(group.Name, "") }

// Count returns how many allocations a group has.
func Count(group *nomad.TaskGroup) int {
	if count := retiredCount(group); count > 0 {
		return count
	}
	if group.Count == nil && group.Scaling != nil && group.Scaling.Min != nil {
		return int(max(*group.Scaling.Min, 0))
	}
	return max(valueOr(group.Count, 1), 0)
}

// Devices returns a task's device blocks.
func Devices(task *nomad.Task) []*nomad.RequestedDevice {
	if task.Resources == nil {
		return nil
	}
	return task.Resources.Devices
}

func valueOr[T any](pointer *T, fallback T) T {
	if pointer == nil {
		return fallback
	}
	return *pointer
}
