// Exports every function of the driver, since some programs bind all of them as they load, and
// finds them by name. These definitions are weak: they stand only where the library has no other.
// So this file cannot include the prototypes.
#include <string.h>

#include "cuda_unsupported.h"
#include "log.h"
#include "util.h"

enum { NOT_SUPPORTED = 801 };

#define FUNCTION(name, suffix, since)                                                              \
    __attribute__((weak, visibility("default"))) int name##suffix(void)                            \
    {                                                                                              \
        LOG_ONCE("%s is not supported on a remote GPU", #name #suffix);                            \
        return NOT_SUPPORTED;                                                                      \
    }
#define PER_THREAD FUNCTION
#include "cuda_functions.h"
#undef FUNCTION
#undef PER_THREAD

#define FUNCTION(name, suffix, since) {#name, since, false, name##suffix},
#define PER_THREAD(name, suffix, since) {#name, since, true, name##suffix},
static const struct row {
    const char *name;
    int since;
    bool per_thread;
    void *function;
} rows[] = {
#include "cuda_functions.h"
};

// Of the rows of one name, the last that fits is the best.
void *find_function(const char *name, int version, bool per_thread, bool *exists)
{
    for (size_t i = sizeof rows / sizeof *rows; i-- > 0;) {
        if (strcmp(rows[i].name, name) != 0 || (rows[i].per_thread && !per_thread))
            continue;
        *exists = true;
        if (rows[i].since <= version)
            return rows[i].function;
    }
    return NULL;
}
