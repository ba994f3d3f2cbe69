// Looks up the library's functions by name and CUDA version, for cuGetProcAddress.
#pragma once

#include <stdbool.h>

// The last release of CUDA whose functions the library knows.
enum { NEWEST_CUDA = 13020 };

// Returns NULL if that CUDA version has no such function. Sets `exists` if any version has.
void *find_function(const char *name, int version, bool per_thread, bool *exists);
