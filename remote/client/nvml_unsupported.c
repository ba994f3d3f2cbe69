// Weak "not supported" definitions of every NVML function, as cuda_unsupported.c has for CUDA.
#include "log.h"
#include "util.h"

enum { NOT_SUPPORTED = 3 };

#define FUNCTION(name)                                                                             \
    __attribute__((weak, visibility("default"))) int name(void)                                    \
    {                                                                                              \
        LOG_ONCE("%s is not supported on a remote GPU", #name);                                    \
        return NOT_SUPPORTED;                                                                      \
    }
#include "nvml_functions.h"
