// Declarations shared by the files that serve cuBLAS, cuBLASLt and cuDNN.
#pragma once

#include <stdio.h>

#include "session.h"
#include "toolkit/math_prototypes.h"

// ---- The libraries: math_libraries.c ----

// Resolves a function in the library that its name implies, and stores it in `cache`. Returns NULL
// if the client has not opened that library, or it lacks the function.
void *math_function(void *_Atomic *cache, const char *name);

// Converts a library's status to a call's result.
static inline int math_result(int status)
{
    return status ? status | MATH_STATUS : CUDA_SUCCESS;
}

// Calls a library's function that is declared in include/toolkit.
#define MATH_CALL(name, ...)                                                                       \
    ({                                                                                             \
        static void *_Atomic cache_;                                                               \
        __typeof__(name) *function_ = math_function(&cache_, #name);                               \
        function_ ? math_result(function_(__VA_ARGS__)) : CUDA_ERROR_NOT_SUPPORTED;                \
    })

// Returns a library's status from the calling function if the condition is false.
#define REQUIRE(condition, status) TRY((condition) ? CUDA_SUCCESS : math_result(status))

// Prints the name and the version of each library that this host has.
void math_print_libraries(FILE *out);

// ---- Handles: math_handles.c ----

// A handle that one call is using. No other can until it is released.
struct math_use {
    struct object object;
    bool scalars_on_device;
};

// With `applies`, this first gives the library's handle the state that the client has sent.
int math_acquire(enum handle_kind kind, const struct math_state *state, bool applies,
                 struct math_use *use);
void math_release(struct math_use *use);

// ---- Arguments: math_arguments.c ----

// Makes a MATH call of the table, with its arguments converted and verified.
int invoke_math(enum call_id id, const uint64_t *arguments);

// Gives the pointer that a library takes for a scalar.
int scalar_pointer(const struct scalar *scalar, bool on_device, const void **pointer);
