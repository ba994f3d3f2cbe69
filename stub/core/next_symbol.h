// Finds what follows the stub among the loaded libraries, without libdl: before glibc 2.34 that is
// a library of its own, which a shell does not load.
#pragma once

// The stub's path, as it was preloaded.
const char *own_path(void);

// What dlsym(RTLD_NEXT, name) would give for a function.
void *next_function(const char *name);
