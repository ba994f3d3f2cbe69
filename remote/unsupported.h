// How the client libraries refuse what a remote GPU cannot do.
#pragma once

#include "log.h"

// Says that a call, or one use of it, is not supported. Each call site says so once.
#define LOG_UNSUPPORTED(what) LOG_ONCE("%s is not supported on a remote GPU", what)

// Logs that, and evaluates to the driver's and the runtime's error for it.
#define UNSUPPORTED(what)                                                                          \
    ({                                                                                             \
        LOG_UNSUPPORTED(what);                                                                     \
        CUDA_ERROR_NOT_SUPPORTED;                                                                  \
    })

// Defines a function that only logs its name and returns `result`, since some applications bind
// every function at load time. A real definition elsewhere in the library overrides this weak one.
// It has no parameters, so the file cannot include the prototype.
#define DEFINE_UNSUPPORTED(name, result)                                                           \
    __attribute__((weak, visibility("default"))) int name(void)                                    \
    {                                                                                              \
        LOG_UNSUPPORTED(#name);                                                                    \
        return result;                                                                             \
    }
