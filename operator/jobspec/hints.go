package jobspec

import (
	"reflect"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"
)

const (
	nodeID    = "${node.unique.id}"
	groupName = "${device.model}"
	// listMark is the first entry of every list of nodes or GPUs that the operator writes, and identifies the list as
	// the operator's. No node or GPU has that name.
	listMark = "prorata"
)

func markedList(names []string) string {
	return strings.Join(append([]string{listMark}, names...), ",")
}

func readMarkedList(text string) ([]string, bool) {
	names := strings.Split(text, ",")
	return names[1:], names[0] == listMark
}

func hint(target string, names []string, weight int8) *nomad.Affinity {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	return nomad.NewAffinity(target, nomad.ConstraintSetContainsAny, markedList(names), weight)
}

func isHint(affinity *nomad.Affinity) bool {
	if affinity == nil {
		return false
	}
	_, marked := readMarkedList(affinity.RTarget)
	return marked && affinity.Operand == nomad.ConstraintSetContainsAny
}

// HintNodes adds affinities for the chosen nodes, and weaker ones for the spares. Nomad goes elsewhere if those nodes
// are full or gone. Changing them does not replace running allocations.
func HintNodes(group *nomad.TaskGroup, chosen, spare []string) {
	group.Affinities = without(group.Affinities, isHint)
	if len(chosen) > 0 {
		group.Affinities = append(group.Affinities, hint(nodeID, chosen, 100))
	}
	if len(spare) > 0 {
		group.Affinities = append(group.Affinities, hint(nodeID, spare, 50))
	}
}

// HintCards adds an affinity for some device groups to a task's device blocks. Changing it replaces the task's
// allocations.
//
// All blocks get the same hint, because Nomad compares a task's blocks by name. If two differed, every later change to
// the job would replace the allocation.
func HintCards(task *nomad.Task, gpus []string) {
	for _, block := range Devices(task) {
		block.Affinities = without(block.Affinities, isHint)
		if len(gpus) > 0 {
			block.Affinities = append(block.Affinities, hint(groupName, gpus, 100))
		}
	}
}

// PreferCards raises the weight of some of the device groups that [HintCards] has named.
func PreferCards(task *nomad.Task, gpus []string) {
	for _, block := range Devices(task) {
		if len(gpus) > 0 {
			block.Affinities = append(block.Affinities, hint(groupName, gpus, 50))
		}
	}
}

// Hints returns the IDs of a group's preferred nodes, and the names of its tasks' preferred device groups.
func Hints(group *nomad.TaskGroup) (nodes, gpus []string) {
	if hints := filter(group.Affinities, isHint); len(hints) > 0 {
		nodes, _ = readMarkedList(hints[0].RTarget)
	}
	for _, task := range group.Tasks {
		for _, block := range Devices(task) {
			for _, hint := range filter(block.Affinities, isHint) {
				names, _ := readMarkedList(hint.RTarget)
				gpus = append(gpus, names...)
			}
		}
	}
	return nodes, gpus
}

// Opinionated reports whether a group has affinities or spreads of its own, which the operator's hints would outweigh.
func (j *Job) Opinionated(group *nomad.TaskGroup) bool {
	affinities := slices.Concat(j.Affinities, group.Affinities)
	for _, task := range group.Tasks {
		affinities = append(affinities, task.Affinities...)
		for _, block := range Devices(task) {
			affinities = append(affinities, block.Affinities...)
		}
	}
	return len(j.Spreads)+len(group.Spreads)+len(slices.DeleteFunc(affinities, isHint)) > 0
}

// Strip removes everything that the operator has added, which a job from `nomad job inspect` still has.
func (j *Job) Strip() {
	j.Constraints = without(j.Constraints, isMark)
	j.mergeSubgroups()
	for _, group := range j.TaskGroups {
		j.stripGroup(group)
	}
}

func (j *Job) stripGroup(group *nomad.TaskGroup) {
	unretire(group)
	j.SetCap(group, Cap{Allocations: NoCap})
	group.Constraints = without(group.Constraints, isMark)
	HintNodes(group, nil, nil)
	for _, task := range group.Tasks {
		task.Templates = without(task.Templates, isRankTemplate)
		HintCards(task, nil)
		for _, block := range Devices(task) {
			removeSizing(block)
		}
	}
}

// KeepNodeHints gives a group the hints that it has in another version of the job.
func KeepNodeHints(group *nomad.TaskGroup, from *Job) {
	if old := from.Group(Name(group)); old != nil {
		group.Affinities = append(without(group.Affinities, isHint), filter(old.Affinities, isHint)...)
	}
}

// KeepDevices gives a task its device blocks from another version of the job, with their counts and
// hints, if the user asks for the same in both. It reports whether it did.
func (j *Job) KeepDevices(group *nomad.TaskGroup, task *nomad.Task, from *Job) bool {
	old := from.Task(Name(group), task.Name)
	if old == nil || len(Devices(task)) == 0 || len(Devices(old)) != len(Devices(task)) {
		return false
	}
	for i, block := range Devices(task) {
		oldBlock := Devices(old)[i]
		now, then := canonicalRequest(block), canonicalRequest(oldBlock)
		// A block that bypassed the operator has no size mark. It can be kept only if it already has the right count.
		sized := slices.ContainsFunc(oldBlock.Constraints, isSizeMark)
		if !reflect.DeepEqual(now, then) || sized && sizeText(block) != sizeText(oldBlock) ||
			!sized && (sizeText(block) != "" || valueOr(block.Count, 1) != valueOr(oldBlock.Count, 1)) {
			return false
		}
	}
	task.Resources.Devices = clone(Devices(old))
	return true
}

// canonicalRequest returns a block as the user wrote it, in a form that compares equal whether or not Nomad has
// filled in its defaults.
func canonicalRequest(block *nomad.RequestedDevice) *nomad.RequestedDevice {
	block = clone(block)
	removeSizing(block)
	block.Count = new(valueOr(block.Count, 1))
	block.Constraints = append([]*nomad.Constraint{}, block.Constraints...)
	block.Affinities = append([]*nomad.Affinity{}, without(block.Affinities, isHint)...)
	for _, affinity := range block.Affinities {
		affinity.Canonicalize()
	}
	return block
}

// without returns a list less the matching entries. It does not modify its input.
func without[T any](list []T, drop func(T) bool) []T {
	if !slices.ContainsFunc(list, drop) {
		return slices.Clip(list)
	}
	list = slices.DeleteFunc(slices.Clone(list), drop)
	if len(list) == 0 {
		return nil
	}
	return list
}

func filter[T any](list []T, keep func(T) bool) []T {
	return without(list, func(entry T) bool { return !keep(entry) })
}
