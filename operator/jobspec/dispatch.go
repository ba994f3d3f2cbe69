package jobspec

import (
	"errors"
	"fmt"
	"maps"
)

// CheckDispatch reports a size in a dispatch's meta that is invalid, or larger than the one that the operator has
// sized the parent's task for.
func (j *Job) CheckDispatch(meta map[string]string) (err error) {
	child := j.Copy()
	child.Meta = maps.Clone(meta)
	for _, group := range child.TaskGroups {
		if _, isSubgroup := subgroupOf(group); isSubgroup {
			continue
		}
		for _, task := range group.Tasks {
			for _, block := range Devices(task)[:min(len(Devices(task)), 1)] {
				wanted, cause := child.Size(group, task)
				given := sizeOf(block)
				if cause == nil && given != (Size{}) &&
					(wanted.MemoryBytes > given.MemoryBytes || wanted.TFLOPS > given.TFLOPS) {
					cause = fmt.Errorf("the dispatch requests %s, but task %q is sized for %s, "+
						"and Nomad cannot resize a dispatched job; "+
						"register the job with the largest size that it needs, or once for each size",
						wanted, task.Name, given)
				}
				err = errors.Join(err, cause)
			}
		}
	}
	return err
}
