// Loaded code. Any image loads successfully, and has a kernel of every name.
#pragma once

#include "cuda_sim.h"

enum behavior { IDLE, SPIN, SPIN_CYCLES, GROW, MEET, TOTAL, FAULT, MULTIPLY, ADD };

enum { ADD_PARAMETERS = 5 };

struct parameter {
    size_t offset, bytes;
};

// A module, which is in one context, or a library, which gets a module in each that uses it.
struct CUmod_st {
    struct object object;
    int64_t overhead_bytes;
    int64_t lazy_bytes; // what it has yet to take, when one of its kernels is first used
    CUfunction functions;
    char *image; // NUL-terminated; a library holds it for its modules
    size_t image_bytes;
    struct variable *variables;
    CUmodule library; // the library that this module belongs to, if any
};

// A function of a module, or a kernel of a library.
struct CUfunc_st {
    struct object object;
    char *name;
    enum behavior behavior;
    size_t stack_bytes;       // for each thread
    unsigned shared_bytes;    // the maximum that a launch may ask for
    uint64_t first_parameter; // for the legacy launch calls, which take no parameters
    struct parameter *parameters;
    size_t parameter_count;
    CUmodule module;
    CUfunction next;
};

// Validates a function, or resolves a library's kernel to its function in a context.
CUresult function_in(CUcontext context, CUfunction *function);

// Reads a file into a NUL-terminated buffer, which the caller frees.
CUresult read_image(const char *path, char **image, size_t *bytes);

// ---- cuda_variables.c ----

void drop_variables(CUmodule module);

// ---- cuda_parameters.c ----

CUresult keep_image(CUmodule module, const void *image);
void read_parameters(CUfunction function);

// Returns the size of the first local array that a kernel's PTX declares, or zero.
size_t read_stack_bytes(CUfunction function);

// Returns the size of a global variable. If the image has no readable PTX, that is a guess, and
// otherwise zero for a variable that it does not declare.
size_t read_variable_bytes(CUmodule module, const char *name);

// The kernel "total" sums its other parameters as 32-bit words, and stores the result at the
// address in its first. Tests use it to check that every parameter arrived.
struct work;
CUresult total_work(CUfunction function, const CUDA_KERNEL_NODE_PARAMS *launch, struct work *work);
