// Finds out whether the process is idle, and makes it so for a swap-out. Only the mover calls
// these.
//
// A process is drained once no call has passed the gate since all of its work finished. From then
// until the next call its memory does not change, so a copy of it stays valid.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "driver.h"

// Takes note of any call since the last time, which makes the copies stale.
void activity_update(void);

// Goes one step towards finding the process drained, without holding up its calls. Returns how soon
// to call again.
uint64_t activity_watch(void);

// Returns for how long the process has been drained, or zero if it is not.
uint64_t activity_idle_ns(void);

// Counts the idle time from now, so that a process that has just been swapped in is not the next to
// be swapped out.
void activity_restart_idle_time(void);

// Closes the gate, and waits until the process is drained. It gives up with CUDA_ERROR_NOT_READY
// after a timeout, at a capture, or when `is_needed` returns false. The gate stays closed.
CUresult activity_drain(uint64_t timeout_ns, bool (*is_needed)(void));
