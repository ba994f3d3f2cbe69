// Loaded code. Any image loads and has every kernel.
#pragma once

#include "cuda_sim.h"

enum behaviour { IDLE, SPIN, GROW, MEET };

// A module, which is in one context, or a library, which gets a module in each that uses it.
struct CUmod_st {
    struct object object;
    int64_t hidden_bytes;
    CUfunction functions;
    CUmodule library; // of which this is a module, if any
};

// A function of a module, or a kernel of a library.
struct CUfunc_st {
    struct object object;
    char *name;
    enum behaviour behaviour;
    unsigned shared_bytes;    // the most that a launch may ask for
    uint64_t first_parameter; // for the launch calls that take none
    CUmodule module;
    CUfunction next;
};

// Checks a function, or finds in a context the one that a library's kernel stands for.
CUresult function_in(CUcontext context, CUfunction *function);

// Reads a file into memory that the caller frees, with a zero after it.
CUresult read_image(const char *path, char **image, size_t *bytes);
