// Keeps a tenant's children under its limits when a launch script changes their environment.
//
// Scripts replace, empty and unset LD_PRELOAD with no thought for what was there, and launchers
// build an environment from scratch. So every child gets the stub back, and the tenant's grants if
// it has none. The one way out is on purpose: env(1) may start a child that has neither LD_PRELOAD
// nor CUDA_VISIBLE_DEVICES, as `env -i` does, and that child is left to the enforcer.
//
// These functions are safe after vfork.
#pragma once

#include <stddef.h>

enum { PRELOAD_SIZE = 8192 };

// Returns how many pointers a repaired copy of an environment needs, or zero if it needs no repair.
size_t repaired_size(char *const *environment);

// Fills `copy`, whose LD_PRELOAD entry is kept in `preload`. Returns where in it the new entries
// start.
char **repair_environment(char *const *environment, char **copy, char preload[static PRELOAD_SIZE]);
