// Stream captures. A context cannot be drained while one is open, so its process cannot be swapped
// out. If it then waited for memory, two such processes could wait for each other forever. So a
// capture begins only once the process holds its whole memory limit.
#pragma once

#include <stdbool.h>

#include "driver.h"

// Like call_gate_enter, for a call that begins a capture.
CUresult captures_enter_to_begin(void);

// Follows that call, whether or not it has succeeded.
void captures_finish_beginning(void);

// Follows any call that may have ended a capture.
void captures_settle(void);

// These bracket a wait for whole contexts, which would invalidate a capture. The first returns
// false if one is open. Otherwise none begins until the second is called.
bool captures_exclude(void);
void captures_allow(void);
