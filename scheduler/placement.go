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

func (c *Cluster) placement(d *demand, s *site, cards []int) Placement {
	p := Placement{Node: s.node.Name, Host: d.Host, GPUs: make([]Part, len(cards))}
	for i, at := range cards {
		gpu, kind := &s.node.GPUs[at], s.cards[at].kind
		p.GPUs[i] = Part{UUID: gpu.UUID, Index: gpu.Index, Resource: c.resource(kind, d.needs[kind])}
	}
	return p
}

// Commit takes a placement's resources. If they are not all free it takes none.
func (c *Cluster) Commit(p Placement) error {
	s, cards, err := c.locate(p)
	if err != nil {
		return err
	}
	fits := s.free.Holds(p.Host)
	for i, at := range cards {
		fits = fits && s.cards[at].free.holds(amountOf(p.GPUs[i].Resource))
	}
	if !fits {
		return fmt.Errorf("node %s has no room for the placement", p.Node)
	}
	s.free = s.free.minus(p.Host)
	for i, at := range cards {
		s.cards[at].free = s.cards[at].free.minus(amountOf(p.GPUs[i].Resource))
	}
	c.summarise(s)
	return nil
}

// Release gives a placement's resources back. If they are not all taken it gives back none.
func (c *Cluster) Release(p Placement) error {
	s, cards, err := c.locate(p)
	if err != nil {
		return err
	}
	taken := s.node.Capacity.minus(s.free).Holds(p.Host)
	for i, at := range cards {
		taken = taken && c.capacity(s.cards[at].kind).minus(s.cards[at].free).holds(amountOf(p.GPUs[i].Resource))
	}
	if !taken {
		return fmt.Errorf("node %s has less in use than the placement holds", p.Node)
	}
	s.free = s.free.plus(p.Host)
	for i, at := range cards {
		s.cards[at].free = s.cards[at].free.plus(amountOf(p.GPUs[i].Resource))
	}
	c.summarise(s)
	return nil
}

func (c *Cluster) locate(p Placement) (*site, []int, error) {
	i, ok := c.byName[p.Node]
	if !ok {
		return nil, nil, fmt.Errorf("the cluster has no node %q", p.Node)
	}
	s, cards := &c.sites[i], make([]int, 0, len(p.GPUs))
	for _, part := range p.GPUs {
		at := s.position(part.UUID)
		if at < 0 || slices.Contains(cards, at) {
			return nil, nil, fmt.Errorf("node %s has no GPU %q, or the placement names it twice", p.Node, part.UUID)
		}
		cards = append(cards, at)
	}
	return s, cards, nil
}
