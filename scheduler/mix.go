package scheduler

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"
)

// mix is the observed distribution of requests, as a weight for each shape. The zero value is empty.
type mix struct {
	shapes    []shape
	positions map[string]int
	key       []byte
}

// shape is a class of requests that need the same amount of the host and of every kind of GPU.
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

// in converts the mix to another cluster's GPU kinds.
func (m *mix) in(c *Cluster) (result mix) {
	for _, s := range m.shapes {
		result.addShape(shape{c.demand(s.Request), s.weight})
	}
	return result
}

// decay applies exponential decay to the weights, and keeps only the heaviest shapes.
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
