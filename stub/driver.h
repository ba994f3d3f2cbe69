// Calls into the vendor's own libraries, which are opened on first use.
#pragma once

#include <stdatomic.h>

#include "hooks.h"

#define FUNCTION_ID(symbol, ...) FN_##symbol,
enum function_id {
    CUDA_HOOKS(FUNCTION_ID) NVML_HOOKS(FUNCTION_ID) DRIVER_CALLS(FUNCTION_ID) FUNCTION_COUNT
};
#undef FUNCTION_ID

// Returns the driver's function, or NULL if the driver lacks it or there is no driver.
void *driver_function(enum function_id id);

// The same, but also NULL while the program has not loaded that library.
void *driver_function_if_loaded(enum function_id id);

// The C library's dlsym.
void *(*real_dlsym(void))(void *, const char *);

#define CALL_DRIVER(missing, symbol, ...)                                                          \
    __extension__({                                                                                \
        __typeof__(symbol) *function_ = driver_function(FN_##symbol);                              \
        function_ ? function_(__VA_ARGS__) : (missing);                                            \
    })

#define CALL_CUDA(...) CALL_DRIVER(CUDA_ERROR_NOT_FOUND, __VA_ARGS__)
#define CALL_NVML(...) CALL_DRIVER(NVML_ERROR_FUNCTION_NOT_FOUND, __VA_ARGS__)
