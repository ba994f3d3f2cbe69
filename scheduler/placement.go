package scheduler

import (
	"fmt"
	"slices"
)

// Placement is where a request goes, and what it takes there.
type Placement struct {
	Node string `json:"node"`
	Host Host   `json:"host,omitzero"`
	// GPUs are in the node's order.
	GPUs []Part `json:"gpus,omitempty"`
}

// Part is what a placement takes of one GPU.
type Part struct {
	UUID  string `json:"uuid"`
	Index int    `json:"index"`
	Resource
}

func (c *Cluster) placement(d *demand, s *nodeState, indices []int) Placement {
	p := Placement{Node: s.node.Name, Host: d.Host, GPUs: make([]Part, len(indices))}
	for i, index := range indices {
		gpu, kind := &s.node.GPUs[index], s.gpus[index].kind
		p.GPUs[i] = Part{UUID: gpu.UUID, Index: gpu.Index, Resource: c.resource(kind, d.needs[kind])}
	}
	return p
}

// Commit allocates a placement's resources. It changes nothing unless all of them are free.
func (c *Cluster) Commit(p Placement) error {
	s, indices, err := c.locate(p)
	if err != nil {
		return err
	}
	fits := s.free.Holds(p.Host)
	for i, index := range indices {
		fits = fits && s.gpus[index].free.holds(amountOf(p.GPUs[i].Resource))
	}
	if !fits {
		return fmt.Errorf("node %s has no room for the placement", p.Node)
	}
	s.free = s.free.minus(p.Host)
	for i, index := range indices {
		s.gpus[index].free = s.gpus[index].free.minus(amountOf(p.GPUs[i].Resource))
	}
	c.updateSummary(s)
	return nil
}

// Release frees a placement's resources. It changes nothing unless all of them are allocated.
func (c *Cluster) Release(p Placement) error {
	s, indices, err := c.locate(p)
	if err != nil {
		return err
	}
	taken := s.node.Capacity.minus(s.free).Holds(p.Host)
	for i, index := range indices {
		taken = taken && c.capacity(s.gpus[index].kind).minus(s.gpus[index].free).holds(amountOf(p.GPUs[i].Resource))
	}
	if !taken {
		return fmt.Errorf("node %s has less in use than the placement holds", p.Node)
	}
	s.free = s.free.plus(p.Host)
	for i, index := range indices {
		s.gpus[index].free = s.gpus[index].free.plus(amountOf(p.GPUs[i].Resource))
	}
	c.updateSummary(s)
	return nil
}

func (c *Cluster) locate(p Placement) (*nodeState, []int, error) {
	i, ok := c.byName[p.Node]
	if !ok {
		return nil, nil, fmt.Errorf("the cluster has no node %q", p.Node)
	}
	s, indices := &c.nodes[i], make([]int, 0, len(p.GPUs))
	for _, part := range p.GPUs {
		index := s.position(part.UUID)
		if index < 0 || slices.Contains(indices, index) {
			return nil, nil, fmt.Errorf("node %s has no GPU %q, or the placement names it twice", p.Node, part.UUID)
		}
		indices = append(indices, index)
	}
	return s, indices, nil
}
