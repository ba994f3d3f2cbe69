// Keeps a tenant's children under its limits when a launch script changes their environment.
//
// Scripts replace, empty and unset LD_PRELOAD, and launchers build an environment from scratch. So
// the stub is put back into every child's LD_PRELOAD, with the tenant's grant variables if it has
// none. There is one deliberate exception: env(1) may start a child that has neither LD_PRELOAD nor
// the driver's device selection variable, as `env -i` does. That child is left to the hypervisor's
// enforcer.
//
// These functions are safe to call after vfork.
#pragma once

#include <stddef.h>

enum { PRELOAD_SIZE = 8192 };

// Returns how many pointers a repaired copy of an environment needs, or zero if it needs no repair.
size_t repaired_size(char *const *environment);

// Writes the repaired environment to `copy`, using `preload` as storage for its LD_PRELOAD entry.
// Returns the position in `copy` of the first added entry.
char **repair_environment(char *const *environment, char **copy, char preload[static PRELOAD_SIZE]);
