// Package foreign tells how much of a device's memory is held by processes that are no tenant's.
package foreign

import (
	"slices"

	"github.com/prorata-gpu/prorata/hypervisor/internal/census"
)

// floorBytes is less than any CUDA context, and more than a display server keeps of an idle card.
// Counting that would leave no card to be had whole.
const floorBytes = 64 << 20

// Memory is what strangers hold of one device.
type Memory struct {
	Holders []census.Holder
	// UnknownBytes are listed under numbers that stand for no one process.
	UnknownBytes uint64
}

// Bytes returns the sum, less what has gone with its process since.
func (m Memory) Bytes() uint64 {
	sum := m.UnknownBytes
	for _, holder := range m.Holders {
		if !holder.Exited() {
			sum += holder.Bytes
		}
	}
	if sum < floorBytes {
		return 0
	}
	return sum
}

// Confirmed returns what of a sample was in the one before too. A tenant's process that is on its way
// out has lost the proof of its grant, and looks foreign once.
func (m Memory) Confirmed(before Memory) Memory {
	return Memory{
		UnknownBytes: min(m.UnknownBytes, before.UnknownBytes),
		Holders: slices.DeleteFunc(slices.Clone(m.Holders), func(holder census.Holder) bool {
			return !slices.ContainsFunc(before.Holders, func(old census.Holder) bool { return old.Identity == holder.Identity })
		}),
	}
}
