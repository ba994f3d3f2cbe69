package scheduler

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"
)

// mix counts requests by their shape. The zero value has none.
type mix struct {
	shapes    []shape
	positions map[string]int
	key       []byte
}

// shape stands for all the requests that take the same of every kind of GPU, and of the host.
type shape struct {
	*demand
	weight float64
}

func (m *mix) add(d *demand) { m.addShape(shape{d, 1}) }

func (m *mix) addShape(s shape) {
	m.key = m.key[:0]
	for _, figure := range [...]uint64{uint64(s.Count), s.Host.CPU, s.Host.Memory} {
		m.key = binary.AppendUvarint(m.key, figure)
	}
	for _, need := range s.needs {
		m.key = binary.AppendUvarint(binary.AppendUvarint(m.key, need.vram+1), need.compute+1)
	}
	if index, known := m.positions[string(m.key)]; known {
		m.shapes[index].weight += s.weight
		return
	}
	if m.positions == nil {
		m.positions = map[string]int{}
	}
	m.positions[string(m.key)], m.shapes = len(m.shapes), append(m.shapes, s)
}

// in returns the mix in another cluster's terms.
func (m *mix) in(c *Cluster) (result mix) {
	for _, s := range m.shapes {
		result.addShape(shape{c.demand(s.Request), s.weight})
	}
	return result
}

// decay ages the mix by some half-lives, and forgets all but the heaviest shapes.
func (m *mix) decay(halfLives float64, limit int) {
	shapes, scale := m.heaviestFirst(), math.Exp2(-halfLives)
	*m = mix{}
	for _, s := range shapes[:min(len(shapes), limit)] {
		s.weight *= scale
		if s.weight > 0.01 {
			m.addShape(s)
		}
	}
}

func (m *mix) heaviestFirst() []shape {
	return slices.SortedStableFunc(slices.Values(m.shapes), func(a, b shape) int {
		return cmp.Compare(b.weight, a.weight)
	})
}
