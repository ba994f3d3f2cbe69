package jobspec

import nomad "github.com/hashicorp/nomad/api"

// retiredTarget is a node meta key that no node has. A "!=" constraint on it stores a retired group's count.
const retiredTarget = "${meta.prorata_finished}"

// Retire gives a batch job's finished group a count of zero, so that Nomad does not run it again in the job's next
// version. [Count] still returns the count that it had.
func Retire(group *nomad.TaskGroup) {
	writeRecord(group, retiredTarget, Count(group))
	group.Count = new(0)
}

// retiredCount returns the count that a group had before it was retired, or zero if it is not.
func retiredCount(group *nomad.TaskGroup) (count int) {
	if valueOr(group.Count, 1) == 0 {
		readRecord(group, retiredTarget, &count)
	}
	return count
}

func unretire(group *nomad.TaskGroup) {
	if count := retiredCount(group); count > 0 {
		group.Count = &count
	}
	writeRecord(group, retiredTarget, nil)
}
