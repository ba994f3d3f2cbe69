package enforcer

import "slices"

// minUnmanagedBytes is less than any CUDA context, and more than a display server keeps of an idle GPU.
// Counting that would leave no GPU to be had whole.
const minUnmanagedBytes = 64 << 20

// unmanagedMemory is what processes that are no tenant's hold of one device.
type unmanagedMemory struct {
	holders []Holder
	// unknownBytes are listed under pids that stand for no one process.
	unknownBytes uint64
}

// current returns the sum and who holds it, less the processes that have exited since.
func (m unmanagedMemory) current() (bytes uint64, pids []int) {
	holders := running(m.holders)
	bytes = m.unknownBytes + bytesOf(holders)
	if bytes < minUnmanagedBytes {
		return 0, nil
	}
	return bytes, pidsOf(holders)
}

// confirmedBy returns the part of a sample that was in the one before too. A tenant's process that is exiting has
// lost the proof of its grant, and seems unmanaged once.
func (m unmanagedMemory) confirmedBy(before unmanagedMemory) unmanagedMemory {
	isNew := func(holder Holder) bool {
		return !slices.ContainsFunc(before.holders, func(old Holder) bool { return old.Identity == holder.Identity })
	}
	return unmanagedMemory{
		holders:      slices.DeleteFunc(slices.Clone(m.holders), isNew),
		unknownBytes: min(m.unknownBytes, before.unknownBytes),
	}
}
