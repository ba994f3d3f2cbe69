// Weak "not supported" definitions of every driver function, since some applications bind all of
// them at load time. A real definition elsewhere in the simulator overrides its weak one. These
// have no parameters, so this file cannot include the prototypes.
#include <stddef.h>

#include "cuda_exports.h"

enum { NOT_SUPPORTED = 801 };

#define FUNCTION(name, suffix, since)                                                              \
    __attribute__((weak, visibility("default"))) int name##suffix(void)                            \
    {                                                                                              \
        return NOT_SUPPORTED;                                                                      \
    }
#define PER_THREAD FUNCTION
#include "cuda_functions.h"
#undef FUNCTION
#undef PER_THREAD

#define FUNCTION(name, suffix, since) {#name, since, false, name##suffix},
#define PER_THREAD(name, suffix, since) {#name, since, true, name##suffix},
const struct row rows[] = {
#include "cuda_functions.h"
    {NULL, 0, false, NULL},
};
