// Exports the rest of NVML, as cuda_unsupported.c does for the driver.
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
