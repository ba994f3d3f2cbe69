// The tenant's unswappable memory: contexts, modules, small allocations, pools, arrays, graph,
// managed and shared memory. The swap region keeps room for it at all times, so a call seldom waits
// for it. core/swappable.h declares how it is counted.
#pragma once

#include <stdbool.h>

// Ends a call for which unswappable_ran_short is true. If the call has failed for that, it waits
// for the hypervisor's answer, and returns whether to repeat the call.
bool unswappable_await_room(bool has_failed);
