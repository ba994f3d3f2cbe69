// The environment variables that name a tenant's grants and devices, and helpers to read them.
#pragma once

#include <stdbool.h>
#include <string.h>

// The UUIDs of the tenant's devices, in its order. It starts empty, and the stub fills it in.
#define OWN_DEVICES_PREFIX "PRORATA_DEVICES="

// Each grant has a variable whose name starts with this, and whose value is the grant's directory.
#define GRANT_PREFIX "PRORATA_GRANT_"

static inline bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

// Finds the entry that starts with "NAME=". The stub edits the environment through this pointer,
// and not with setenv: bash replaces setenv with a function that does not work before main, and
// swapping a pointer is safe while other threads read.
static inline char **find_entry(char *const *environment, const char *prefix)
{
    for (char *const *entry = environment; entry && *entry; entry++)
        if (starts_with(*entry, prefix))
            return (char **)entry;
    return NULL;
}
