package view

import "github.com/prorata-gpu/prorata/operator/cluster"

// Allocation returns an allocation by its ID, even a terminal one. It returns nil once Nomad has garbage-collected it.
func (v *View) Allocation(id string) *cluster.Allocation {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.allocations[id]
}
