// The part of the state that holds the faults and statistics of memory. All zeros is a host with no
// faults. internal/simroot/memory.go mirrors it.
#pragma once

#include <stdint.h>

#include "engine_state.h"

enum { LATE_FREE_BUCKETS = 32 };

// Nanoseconds since the epoch. `until` is exclusive.
struct interval {
    _Atomic uint64_t from, until;
};

struct memory_faults {
    _Atomic uint32_t late_free, refuse_pinning;
    // Copies are carried out lazily, so what counts is whether the fault was set when they ran.
    struct interval failing_copies[DIRECTIONS];
};

struct device_memory {
    _Atomic uint64_t peak_bytes, refusals;
    _Atomic uint64_t late_frees[LATE_FREE_BUCKETS]; // see late_free.c
};

// When a slot's process was first found dead.
struct process_exit {
    _Atomic uint64_t time, serial;
};
