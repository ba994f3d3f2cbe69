// Weak "not supported" definitions of every NVML function, as cuda_exports.c has for CUDA.

enum { NOT_SUPPORTED = 3 };

#define FUNCTION(name)                                                                             \
    __attribute__((weak, visibility("default"))) int name(void)                                    \
    {                                                                                              \
        return NOT_SUPPORTED;                                                                      \
    }
#include "nvml_functions.h"
