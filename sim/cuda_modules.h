// Loaded code. Any image loads and has every kernel.
#pragma once

#include "cuda_sim.h"

enum behavior { IDLE, SPIN, GROW, MEET, TOTAL };

struct parameter {
    size_t offset, bytes;
};

// A module, which is in one context, or a library, which gets a module in each that uses it.
struct CUmod_st {
    struct object object;
    int64_t overhead_bytes;
    CUfunction functions;
    char *image; // with a zero after it; a library keeps it for its modules
    size_t image_bytes;
    CUmodule library; // of which this is a module, if any
};

// A function of a module, or a kernel of a library.
struct CUfunc_st {
    struct object object;
    char *name;
    enum behavior behavior;
    unsigned shared_bytes;    // the most that a launch may ask for
    uint64_t first_parameter; // for the launch calls that take none
    struct parameter *parameters;
    size_t parameter_count;
    CUmodule module;
    CUfunction next;
};

// Checks a function, or finds in a context the one that a library's kernel stands for.
CUresult function_in(CUcontext context, CUfunction *function);

// Reads a file into memory that the caller frees, with a zero after it.
CUresult read_image(const char *path, char **image, size_t *bytes);

// ---- cuda_parameters.c ----

CUresult keep_image(CUmodule module, const void *image);
void read_parameters(CUfunction function);

// The kernel "total" adds up its other parameters, as words of 32 bits, and stores the sum at the
// address in its first. That shows whether they all arrived.
struct work;
CUresult total_work(CUfunction function, const CUDA_KERNEL_NODE_PARAMS *launch, struct work *work);
