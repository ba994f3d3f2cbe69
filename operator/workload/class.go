package workload

import (
	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/quota"
)

// nowhere is the class of a shape that is larger than any node. Such a job is no demand for more nodes.
var nowhere = &quota.Class{}

// class is the nodes that some constraints allow, with the most of each resource that one of them has.
type class struct {
	*quota.Class
	// largest has the instances by device block.
	largest cluster.Room
}

func (f *fleet) newClass(
	blocks int, allows func(*cluster.Node) bool, matches func(block int, group *cluster.Group) bool,
) class {
	largest := cluster.Room{Instances: make([]int, blocks)}
	nodes := quota.NewClass(f.shapes, blocks, func(n int) bool { return allows(f.nodes[n]) },
		func(block, n, device int) bool {
			group, has := f.nodes[n].Groups[device], f.nodes[n].Capacity
			if !matches(block, group) {
				return false
			}
			largest.CPU, largest.MemoryMB = max(largest.CPU, has.CPU), max(largest.MemoryMB, has.MemoryMB)
			largest.Instances[block] = max(largest.Instances[block], has.Instances[device]+len(group.Unhealthy))
			return true
		})
	return class{nodes, largest}
}

// couldHold reports whether each of a shape's needs is within what some node has when it is idle and healthy.
func (c class) couldHold(shape quota.Shape) bool {
	for b, count := range shape.Counts {
		if count > c.largest.Instances[b] {
			return false
		}
	}
	return shape.CPU <= c.largest.CPU && shape.MemoryMB <= c.largest.MemoryMB
}
