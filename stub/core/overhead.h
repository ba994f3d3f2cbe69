// Memory that a process holds with no allocation call to show for it: contexts, modules, stacks,
// the driver's rounding. It is whatever NVML finds beyond the other charges.
//
// The charge falls only after the program itself has given something up. Programs such as vLLM
// abort if free memory grows for no reason of theirs.
#pragma once

#include "share.h"

enum overhead_change { OVERHEAD_MAY_HAVE_GROWN = 1, OVERHEAD_MAY_HAVE_SHRUNK = 2 };

// The overhead of this process, with what the hypervisor has found since it was last measured.
uint64_t overhead_of(const struct share *share);

// Measures the overhead and charges that, or `floor` if it is more. Returns false, and changes
// nothing, if no measurement can be had.
bool overhead_measure(struct share *share, uint64_t floor);

void overhead_set(struct share *share, uint64_t bytes);

// Asks for a measurement before the next allocation or query, so that a run of loads costs one.
void overhead_mark_dirty(struct share *share, enum overhead_change change);

// Makes the measurement that has been asked for, if any.
void overhead_refresh(struct share *share);

// Charges for the first context, where the driver has made it without a call that the stub sees.
void overhead_adopt_context(struct share *share);

// Measures again if the process has freed anything since the last time, as some of the overhead may
// have been that memory's padding.
void overhead_remeasure_after_free(struct share *share);
