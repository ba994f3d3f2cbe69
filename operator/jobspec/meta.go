package jobspec

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// volcanoToRAffinity is Volcano's name for MetaToRAffinity.
const volcanoToRAffinity = "tor-affinity"

var knownKeys = []string{MetaMemory, MetaTFLOPS, MetaComputeLimit, MetaQoS, MetaGang, MetaToRAffinity}

// IneffectiveMeta returns warnings about meta that seems to be for prorata and does nothing: Volcano's key for
// ToR affinity, and an empty value, unless it cancels an inherited one.
func (j *Job) IneffectiveMeta() []string {
	warnings := map[string]bool{}
	inspect := func(meta, inherited map[string]string) {
		for key, value := range meta {
			isVolcanos := strings.EqualFold(strings.ReplaceAll(key, "_", "-"), volcanoToRAffinity)
			switch {
			case isVolcanos && meta[MetaToRAffinity]+inherited[MetaToRAffinity] == "":
				warnings[fmt.Sprintf("meta key %q is ignored; use %s", key, MetaToRAffinity)] = true
			case value == "" && inherited[key] == "" && slices.Contains(knownKeys, key):
				warnings[fmt.Sprintf("meta key %q is empty, so it has no effect", key)] = true
			}
		}
	}
	inspect(j.Meta, nil)
	for _, group := range j.TaskGroups {
		inspect(group.Meta, j.Meta)
		inherited := j.meta(group, nil)
		for _, task := range group.Tasks {
			inspect(task.Meta, inherited)
		}
	}
	return slices.Sorted(maps.Keys(warnings))
}
