// Exports every function of the driver, since some clients bind all of them as they load. These
// definitions are weak: they stand only where the simulator has no other. So this file cannot
// include the prototypes.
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
