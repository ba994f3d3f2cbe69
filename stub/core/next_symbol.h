// A replacement for dlsym(RTLD_NEXT) that needs no libdl. Before glibc 2.34 libdl is a separate
// library, which a shell does not load.
#pragma once

// The stub's path, as it was preloaded.
const char *own_path(void);

// Returns the first definition of a function in the libraries that follow the stub, or NULL.
void *next_function(const char *name);
