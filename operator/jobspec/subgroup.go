package jobspec

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"
)

const (
	// subgroupTarget is a node meta key that no node has. A "!=" constraint on it stores a record.
	subgroupTarget = "${meta.prorata_subgroup}"
	indexFile      = "local/prorata-index.env"

	// MaxSubgroups bounds the subgroups of one group.
	MaxSubgroups = 16
)

// subgroupRecord is stored as JSON in a constraint, of a subgroup or of the group that it was split from.
//
// A device block has one count, but a size in GiB is a different count on each model. So where a group must run on
// several models at once, the operator adds a copy of it for each further model: a subgroup.
type subgroupRecord struct {
	// Of is set on a subgroup, and names its group.
	Of string `json:"of,omitempty"`
	// FirstIndex is what a batch job's subgroup adds to NOMAD_ALLOC_INDEX.
	FirstIndex int `json:"first_index,omitempty"`
	// Total is set on the group, and is the count that the user asked for. Written is what the operator has left of
	// it. If the group's count is anything else, it has been scaled, and that is the new total.
	Total   int `json:"total,omitempty"`
	Written int `json:"written,omitempty"`
}

func isSubgroupMark(constraint *nomad.Constraint) bool { return constraint.LTarget == subgroupTarget }

func subgroupOf(group *nomad.TaskGroup) (record subgroupRecord, isSubgroup bool) {
	readRecord(group, subgroupTarget, &record)
	return record, record.Of != ""
}

// Subgroups returns the subgroups of a group.
func (j *Job) Subgroups(group string) []*nomad.TaskGroup {
	return filter(j.TaskGroups, func(other *nomad.TaskGroup) bool {
		record, _ := subgroupOf(other)
		return record.Of == group
	})
}

// TotalCount returns the count of a group as its user sees it, which includes its subgroups.
func TotalCount(group *nomad.TaskGroup) int {
	if record, _ := subgroupOf(group); record.Total > 0 && record.Written == Count(group) {
		return record.Total
	}
	return Count(group)
}

// Distribute gives a group what its subgroups leave of a total count, and removes the subgroups that have none. If
// they have more than the total, the last ones shrink.
func (j *Job) Distribute(group *nomad.TaskGroup, total int) {
	rest := total
	for _, subgroup := range j.Subgroups(Name(group)) {
		if Count(subgroup) > rest {
			subgroup.Count = new(rest)
		}
		rest -= Count(subgroup)
		if Count(subgroup) == 0 {
			j.TaskGroups = without(j.TaskGroups, func(other *nomad.TaskGroup) bool { return other == subgroup })
		}
	}
	if rest != Count(group) {
		group.Count = &rest
	}
	writeRecord(group, subgroupTarget, nil)
	if rest != total {
		writeRecord(group, subgroupTarget, subgroupRecord{Total: total, Written: rest})
	}
}

// Splittable reports whether copies of a group would behave like the group itself.
func (j *Job) Splittable(group *nomad.TaskGroup) bool {
	_, isSubgroup := subgroupOf(group)
	perGroup := func(c *nomad.Constraint) bool {
		return strings.HasPrefix(c.Operand, "distinct_") && !isQueueMark(c)
	}
	if isSubgroup || group.Scaling != nil || j.canaries(group) > 0 || slices.ContainsFunc(group.Constraints, perGroup) {
		return false
	}
	for _, volume := range group.Volumes {
		if volume != nil && volume.PerAlloc {
			return false
		}
	}
	// A task's implicit access to variables follows its group's name.
	ownVariables := "nomad/jobs/" + *j.ID + "/"
	return !slices.ContainsFunc(group.Tasks, func(task *nomad.Task) bool {
		return slices.ContainsFunc(task.Templates, func(template *nomad.Template) bool {
			return strings.Contains(valueOr(template.EmbeddedTmpl, ""), ownVariables)
		})
	})
}

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// AddSubgroup adds a copy of a group, named after it and a model, with none of the operator's marks on it. In a batch
// job its allocations are numbered from firstIndex.
func (j *Job) AddSubgroup(group *nomad.TaskGroup, model string, count, firstIndex int) *nomad.TaskGroup {
	suffix := strings.Trim(notInName.ReplaceAllString(strings.ToLower(model), "-"), "-")
	base := Name(group) + "-" + cmp.Or(suffix, "gpu")
	name := base
	for n := 2; j.Group(name) != nil; n++ {
		name = fmt.Sprint(base, "-", n)
	}
	return j.copyGroup(group, name, count, firstIndex)
}

func (j *Job) copyGroup(group *nomad.TaskGroup, name string, count, firstIndex int) *nomad.TaskGroup {
	subgroup := clone(group)
	j.stripGroup(subgroup)
	j.fixServiceNames(subgroup.Services, Name(group), "")
	for _, task := range subgroup.Tasks {
		j.fixServiceNames(task.Services, Name(group), task.Name)
		if firstIndex > 0 {
			task.Templates = append(task.Templates, indexTemplate(firstIndex))
		}
	}
	subgroup.Name, subgroup.Count = &name, &count
	writeRecord(subgroup, subgroupTarget, subgroupRecord{Of: Name(group), FirstIndex: firstIndex})
	j.TaskGroups = append(j.TaskGroups, subgroup)
	return subgroup
}

// fixServiceNames spells out the names that Nomad derives from the group's, so that a subgroup registers the same ones.
func (j *Job) fixServiceNames(services []*nomad.Service, group, task string) {
	base := cmp.Or(valueOr(j.Name, ""), *j.ID) + "-" + group
	if task != "" {
		base += "-" + task
	}
	expand := strings.NewReplacer("${BASE}", base, "${TASKGROUP}", group, "${NOMAD_GROUP_NAME}", group)
	for _, service := range services {
		if service != nil {
			service.Name = expand.Replace(cmp.Or(service.Name, base))
		}
	}
}

// indexTemplate takes the index from the allocation's name, which no template has changed.
func indexTemplate(firstIndex int) *nomad.Template {
	const ownIndex = `env "NOMAD_ALLOC_NAME" | regexReplaceAll "^.*\\[|\\]$" "" | parseInt`
	return &nomad.Template{
		DestPath: new(indexFile), Envvars: new(true), ChangeMode: new("noop"),
		EmbeddedTmpl: new(fmt.Sprintf("NOMAD_ALLOC_INDEX={{ %s | add %d }}\n", ownIndex, firstIndex)),
	}
}

// KeepSubgroups gives a stripped and sized job the subgroups of another version, as copies of its own groups. It
// keeps those whose device blocks the user has not changed, so that their allocations stay where they are.
func (j *Job) KeepSubgroups(from *Job) {
	for _, group := range slices.Clone(j.TaskGroups) {
		old := from.Group(Name(group))
		if old == nil || !j.Splittable(group) || j.Kind() == nomad.JobTypeBatch && TotalCount(old) != Count(group) {
			continue
		}
		for _, oldSubgroup := range from.Subgroups(Name(group)) {
			if j.Group(Name(oldSubgroup)) != nil {
				continue
			}
			record, _ := subgroupOf(oldSubgroup)
			subgroup := j.copyGroup(group, Name(oldSubgroup), Count(oldSubgroup), record.FirstIndex)
			for t, task := range subgroup.Tasks {
				if len(Devices(task)) == 0 {
					continue
				}
				task.Resources.Devices = clone(Devices(group.Tasks[t])) // with the size marks, to compare
				if !j.KeepDevices(subgroup, task, from) {
					subgroup.Count = new(0)
				}
			}
		}
		j.Distribute(group, Count(group))
	}
}

// mergeSubgroups undoes all splitting.
func (j *Job) mergeSubgroups() {
	j.TaskGroups = without(j.TaskGroups, func(group *nomad.TaskGroup) bool {
		_, isSubgroup := subgroupOf(group)
		return isSubgroup || isKeeper(group)
	})
	for _, group := range j.TaskGroups {
		j.Distribute(group, TotalCount(group))
	}
}

// ExcludeNodes keeps a subgroup off some nodes.
func ExcludeNodes(subgroup *nomad.TaskGroup, ids []string) {
	for _, id := range ids {
		subgroup.Constrain(nomad.NewConstraint(nodeID, "!=", id))
	}
}
