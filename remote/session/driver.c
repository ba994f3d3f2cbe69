// Expands the table of calls into the switch that calls the driver, a math library or a serve_
// function.
#include <dlfcn.h>
#include <string.h>

#include "log.h"
#include "serve_math.h"
#include "session.h"

void *driver_function(void *_Atomic *cache, const char *name)
{
    if (!*cache) {
        void *library = dlopen(name[0] == 'c' ? "libcuda.so.1" : "libnvidia-ml.so.1", RTLD_LAZY);
        if (!library)
            LOG_ONCE("the worker cannot load the NVIDIA driver: %s", dlerror());
        *cache = library ? dlsym(library, name) : NULL;
    }
    return *cache;
}

static int missing(enum call_id id)
{
    if (id == CALL_cuInit)
        return CUDA_ERROR_NO_DEVICE;
    if (id == CALL_nvmlInitWithFlags)
        return NVML_ERROR_DRIVER_NOT_LOADED;
    return calls[id].name[0] == 'c' ? (int)CUDA_ERROR_NOT_SUPPORTED : (int)NVML_ERROR_NOT_SUPPORTED;
}

static inline double real_of(uint64_t bits)
{
    double real;
    memcpy(&real, &bits, sizeof real);
    return real;
}

#define AS_ARGUMENT(n, kind, type, ...)                                                            \
    _Generic((type){0}, double: real_of(end[-n]), default: (type)end[-n])
#define INVOKE_OWN(name, ...) return serve_##name(EACH(AS_ARGUMENT, __VA_ARGS__))
#define INVOKE_DRIVER(name, ...)                                                                   \
    int (*function)(PARAMETERS(__VA_ARGS__)) = driver_function(&functions[id], #name);             \
    return function ? function(EACH(AS_ARGUMENT, __VA_ARGS__)) : missing(id)
#define INVOKE_LIBRARY(name, ...)                                                                  \
    int (*function)(PARAMETERS(__VA_ARGS__)) = math_function(&functions[id], #name);               \
    return function ? math_result(function(EACH(AS_ARGUMENT, __VA_ARGS__)))                        \
                    : CUDA_ERROR_NOT_SUPPORTED

int invoke(enum call_id id, const uint64_t *arguments)
{
    static void *_Atomic functions[CALL_TOTAL];
    const uint64_t *end = arguments + calls[id].count;
    switch (id) {
#define CALL(name, client, worker, flags, ...)                                                     \
    case CALL_##name: {                                                                            \
        INVOKE_##worker(name, __VA_ARGS__);                                                        \
    }
#include "../calls.h"
    default:
        return CUDA_ERROR_NOT_SUPPORTED;
    }
}
