package jobspec

import (
	"bytes"
	"fmt"
	"slices"

	nomad "github.com/hashicorp/nomad/api"
)

// Demand is what a group that has device blocks asks for, with the operator's decisions about it.
type Demand struct {
	// Count is the user's.
	Count int
	// Canaries is the count in its update block.
	Canaries int
	// Unsized is an allocation as the user wrote it. Sizes has the size of each of its blocks, which is zero for a
	// block that the operator has not sized from the task's meta.
	Unsized Ask
	Sizes   []Size
	// Splittable is as in [Job.Splittable].
	Splittable bool
	// Members has the group itself, and then its subgroups.
	Members []Member
}

// Member is a group or a subgroup as it is in Nomad.
type Member struct {
	Ask
	// Relaxed is the ask without the operator's exclusions.
	Relaxed Ask
	Cap     Cap
	// ExcludesShares is set if [ExcludeShares] keeps its replicas apart.
	ExcludesShares bool
}

// Name returns the group's name.
func (d *Demand) Name() string { return d.Members[0].Group }

// Sized reports whether any block has a size.
func (d *Demand) Sized() bool {
	return slices.ContainsFunc(d.Sizes, func(size Size) bool { return size != Size{} })
}

// Demands returns one for each group that has a device block, unless it is retired. A batch job's subgroup has one of
// its own, since it is a fixed range of the group's indexes.
func (j *Job) Demands() (demands []*Demand) {
	separate := j.Kind() == nomad.JobTypeBatch && !j.Launches() && !j.IsChild()
	for _, group := range j.TaskGroups {
		_, isSubgroup := subgroupOf(group)
		if isSubgroup && !separate || retiredCount(group) > 0 || len(j.Ask(group).Blocks) == 0 {
			continue
		}
		d := &Demand{
			Count: Count(group), Canaries: j.canaries(group), Splittable: j.Splittable(group),
			Members: []Member{j.member(group)},
		}
		d.Splittable = d.Splittable && len(j.Subgroups(Name(group))) < MaxSubgroups
		if !separate {
			d.Count = TotalCount(group)
			for _, subgroup := range j.Subgroups(Name(group)) {
				d.Members = append(d.Members, j.member(subgroup))
			}
		}
		d.Unsized = j.askWith(group, func(block *nomad.RequestedDevice) {
			d.Sizes = append(d.Sizes, sizeOf(block))
			removeSizing(block)
		})
		demands = append(demands, d)
	}
	return demands
}

func (j *Job) member(group *nomad.TaskGroup) Member {
	relaxed := j.askWith(group, func(block *nomad.RequestedDevice) {
		block.Constraints = withoutExclusions(block, exclusionTargets...)
	})
	return Member{Ask: j.Ask(group), Relaxed: relaxed, Cap: CapOf(group), ExcludesShares: excludesShares(group)}
}

// askWith returns a group's ask as it would be after an edit of each device block. The edit gets a shallow copy.
func (j *Job) askWith(group *nomad.TaskGroup, edit func(*nomad.RequestedDevice)) Ask {
	ask := j.Ask(group)
	ask.Blocks = nil
	for _, task := range group.Tasks {
		for _, block := range Devices(task) {
			edited := *block
			edit(&edited)
			ask.Blocks = append(ask.Blocks, BlockOf(task, &edited))
		}
	}
	return ask
}

// sizeOf returns the size in a block's size mark.
func sizeOf(block *nomad.RequestedDevice) (size Size) {
	_, _ = fmt.Sscanf(sizeText(block), sizeFormat, &size.MemoryBytes, &size.TFLOPS) // the text may be empty
	return size
}

func (j *Job) canaries(group *nomad.TaskGroup) int {
	inherited := valueOr(valueOr(j.Update, nomad.UpdateStrategy{}).Canary, 0)
	return valueOr(valueOr(ownUpdate(group), nomad.UpdateStrategy{}).Canary, inherited)
}

// Sizing is the count and the constraints to write into a device block.
type Sizing struct {
	Count int
	// Constraints restrict the block to the devices on which the count is right.
	Constraints []*nomad.Constraint
}

// Refit sizes a group's blocks anew, each by its entry in sizings. An entry with no constraints changes nothing.
func Refit(group *nomad.TaskGroup, sizes []Size, sizings []Sizing) {
	b := 0
	for _, task := range group.Tasks {
		for _, block := range Devices(task) {
			if sizings[b].Constraints != nil {
				removeSizing(block)
				Resize(block, sizes[b], sizings[b].Count, sizings[b].Constraints)
			}
			b++
		}
	}
}

// HasMarks reports whether a job's JSON may have a gang, a size or a cap. It is much faster than decoding the job.
func HasMarks(source []byte) bool {
	return slices.ContainsFunc([]string{MetaGang, sizeMarkPrefix, capProperty}, func(mark string) bool {
		return bytes.Contains(source, []byte(mark))
	})
}
