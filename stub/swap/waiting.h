// The calls that are blocked for GPU memory. The hypervisor gives a tenant its memory for as long
// as one of them keeps refreshing the process's `waiting_at`.
#pragma once

#include <stdbool.h>

#include "residency.h"

struct blocked_call {
    uint64_t began;
};

struct blocked_call wait_begin(void);
void wait_end(const struct blocked_call *wait);

// Counts the thread as waiting until the end of the enclosing block.
#define SCOPED_WAIT(name)                                                                          \
    __attribute__((cleanup(wait_end))) const struct blocked_call name = wait_begin()

// Sleeps until a futex no longer has a value, or for a short time.
void wait_on_futex(const struct blocked_call *wait, const atomic_uint *futex, unsigned value);

// Sleeps until `is_over` returns true, which is asked whenever the grant's limits change. Returns
// false if the grant ends first.
bool wait_on_limits(bool (*is_over)(void *), void *argument);

// Shows that the wait goes on.
void wait_refresh(const struct blocked_call *wait);

bool any_is_waiting(void);
