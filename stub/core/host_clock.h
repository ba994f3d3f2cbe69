// The clock for every time that the stub keeps.
//
// A tenant's processes compare times through the usage file, and may be in different time
// namespaces, as after a checkpoint is restored. So all of them use the host's CLOCK_MONOTONIC.
#pragma once

#include <stdint.h>

// Returns the host's CLOCK_MONOTONIC. Only a process's first call makes a system call.
uint64_t host_now_ns(void);

// A child may be in another time namespace than its parent.
void host_clock_reset_after_fork(void);
