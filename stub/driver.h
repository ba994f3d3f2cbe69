// Calls into the vendor's own libraries, which are opened on first use.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "hooks.h"

#define FUNCTION_ID(symbol, ...) FN_##symbol,
enum function_id { EVERY_FUNCTION(FUNCTION_ID) FUNCTION_COUNT };
#undef FUNCTION_ID

// Returns the driver's function, or NULL if the driver lacks it or there is no driver.
void *driver_function(enum function_id id);

// The same, but also NULL while the program has not loaded that library.
void *driver_function_if_loaded(enum function_id id);

// What has been looked up so far. A function that the driver lacks has the table's own address.
extern __attribute__((visibility("hidden"))) void *_Atomic driver_functions[FUNCTION_COUNT];

// NULL unless the function has already been found.
static inline void *driver_function_if_found(enum function_id id)
{
    void *function = driver_functions[id];
    return function == driver_functions ? NULL : function;
}

// Finds all of CUDA's functions now. A look-up takes the loader's lock, and must not come while a
// mutex of ours is held: a library's constructor, which runs under that lock, may be waiting for
// it.
void driver_resolve_cuda(void);

// Notes that the program has found a function at `address` through `handle`. If that is the first
// driver seen and lies in a namespace of dlmopen's, it becomes the one that the stub calls.
void driver_note_lookup(enum function_id id, void *handle, void *address);

// pthread_create, which before glibc 2.34 is in a library that only the driver brings. It is known
// once driver_resolve_cuda has been called.
void *driver_pthread_create(void);

// The C library's dlsym.
void *(*real_dlsym(void))(void *, const char *);

// Calls the function `id`, which has the parameters of the function `like`.
#define CALL_DRIVER(missing, id, like, ...)                                                        \
    __extension__({                                                                                \
        __typeof__(like) *function_ = driver_function(id);                                         \
        function_ ? function_(__VA_ARGS__) : (missing);                                            \
    })

#define CALL_CUDA_BY_ID(id, ...) CALL_DRIVER(CUDA_ERROR_NOT_FOUND, id, __VA_ARGS__)
#define CALL_NVML_BY_ID(id, ...) CALL_DRIVER(NVML_ERROR_FUNCTION_NOT_FOUND, id, __VA_ARGS__)
#define CALL_CUDA(symbol, ...) CALL_CUDA_BY_ID(FN_##symbol, symbol, __VA_ARGS__)
#define CALL_NVML(symbol, ...) CALL_NVML_BY_ID(FN_##symbol, symbol, __VA_ARGS__)

// Returns from the calling function unless a call of CUDA or NVML succeeds.
#define TRY(call)                                                                                  \
    do {                                                                                           \
        __auto_type result_ = (call);                                                              \
        if (result_)                                                                               \
            return result_;                                                                        \
    } while (0)
