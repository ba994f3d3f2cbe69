// Calls into NVIDIA's libcuda.so.1 and libnvidia-ml.so.1, which are opened on first use.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "hooks.h"

#ifndef SWAP_CALLS
#define SWAP_CALLS(X) // see swap/build.h
#endif

#define CACHED_FUNCTIONS(X) EVERY_FUNCTION(X) NVML_CALLS(X) SWAP_CALLS(X)

#define FUNCTION_ID(symbol, ...) FN_##symbol,
enum function_id { CACHED_FUNCTIONS(FUNCTION_ID) FUNCTION_COUNT };
#undef FUNCTION_ID

// Returns the driver's function, or NULL if the driver lacks it or there is no driver.
void *driver_function(enum function_id id);

// Like driver_function, but also returns NULL while the process has not loaded that library.
void *driver_function_if_loaded(enum function_id id);

// The cache of resolved functions. The table's own address marks a function that the driver lacks.
extern __attribute__((visibility("hidden"))) void *_Atomic driver_functions[FUNCTION_COUNT];

// Returns the function only if it is already in the cache, so it never calls the dynamic loader.
static inline void *driver_function_if_found(enum function_id id)
{
    void *function = driver_functions[id];
    return function == driver_functions ? NULL : function;
}

// Resolves every CUDA function now. A later lookup could deadlock: it takes the dynamic loader's
// lock, perhaps under one of our mutexes, while a library's constructor holds the loader's lock and
// waits for that mutex.
void driver_resolve_cuda(void);

// Notes that the process has found a function at `address` through `handle`. If no driver is known
// yet and this one was loaded by dlmopen into another namespace, it becomes the one that the stub
// calls.
void driver_note_lookup(enum function_id id, void *handle, void *address);

// Returns any function of the CUDA driver, or NULL while the process has not loaded that.
void *driver_cuda_function(const char *symbol);

// Returns a function of NVIDIA's OpenCL library, or NULL while the process has not loaded that.
void *driver_opencl_function(const char *symbol);

// Returns pthread_create, which before glibc 2.34 is in a library that only the driver loads. It is
// NULL until driver_resolve_cuda has been called.
void *driver_pthread_create(void);

// Returns the C library's dlsym, which the stub's own shadows.
void *(*real_dlsym(void))(void *, const char *);

// Calls the function `id`, which has the signature of the function `like`. The result is `missing`
// if the driver lacks it.
#define CALL_DRIVER(missing, id, like, ...)                                                        \
    __extension__({                                                                                \
        __typeof__(like) *function_ = driver_function(id);                                         \
        function_ ? function_(__VA_ARGS__) : (missing);                                            \
    })

#define CALL_CUDA_BY_ID(id, ...) CALL_DRIVER(CUDA_ERROR_NOT_FOUND, id, __VA_ARGS__)
#define CALL_NVML_BY_ID(id, ...) CALL_DRIVER(NVML_ERROR_FUNCTION_NOT_FOUND, id, __VA_ARGS__)
#define CALL_CUDA(symbol, ...) CALL_CUDA_BY_ID(FN_##symbol, symbol, __VA_ARGS__)
#define CALL_NVML(symbol, ...) CALL_NVML_BY_ID(FN_##symbol, symbol, __VA_ARGS__)

// Returns the error from the calling function if a CUDA or NVML call fails.
#define TRY(call)                                                                                  \
    do {                                                                                           \
        __auto_type result_ = (call);                                                              \
        if (result_)                                                                               \
            return result_;                                                                        \
    } while (0)
