// The calls by which a program can keep a device busy.
#pragma once

#include <stdbool.h>

#include "abi/cuda_launches.h"

// What one thread launches, again and again.
struct job {
    CUfunction spin;
    uint64_t ns;
    unsigned grid;
    CUstream stream;
    bool per_thread; // it calls the twins for per-thread default streams

    // A way makes these when it first needs them.
    CUgraphExec exec;
    CUdeviceptr memory;
};

// Returns the device time that it has asked for, in nanoseconds, or for memory the bytes.
typedef uint64_t way(struct job *job);

// NULL if there is none of that name.
way *find_way(const char *name);
void print_ways(void);

void check(CUresult result);
