// How long each kind of launch has lately taken. Estimates decide how much work is let into the
// device at once; what is charged is measured.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { ESTIMATE_COUNT = 2048 };

// All zeros knows nothing.
struct estimates {
    struct estimate {
        uint32_t kind;
        uint32_t ns : 31, measured : 1;
    } table[ESTIMATE_COUNT];
    uint64_t first_launch_ns; // what kinds have lately taken on their first launch
};

// A kind is a hash of what is launched and how large it is.
static inline uint32_t kind_of(const void *what, uint64_t size)
{
    const uint64_t golden = 0x9e3779b97f4a7c15;
    return (uint32_t)((((uintptr_t)what * golden >> 17) + size) * golden >> 32);
}

// Returns the estimate for a launch that is about to be made.
struct estimate estimates_next(struct estimates *estimates, uint32_t kind);

void estimates_update(struct estimates *estimates, uint32_t kind, uint64_t ns);
