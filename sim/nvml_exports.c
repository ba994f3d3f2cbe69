// Exports every function of NVML, as cuda_exports.c does for the driver.

enum { NOT_SUPPORTED = 3 };

#define FUNCTION(name)                                                                             \
    __attribute__((weak, visibility("default"))) int name(void)                                    \
    {                                                                                              \
        return NOT_SUPPORTED;                                                                      \
    }
#include "nvml_functions.h"
