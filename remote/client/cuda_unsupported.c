// A "not supported" definition of every driver function, and the lookup of functions by name.
#include <string.h>

#include "../unsupported.h"
#include "cuda_unsupported.h"

enum { NOT_SUPPORTED = 801 };

#define FUNCTION(name, suffix, since) DEFINE_UNSUPPORTED(name##suffix, NOT_SUPPORTED)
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

// Search backwards, since the last matching row of a name is its newest version.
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
