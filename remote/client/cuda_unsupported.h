#pragma once

#include <stdbool.h>

// The last release of CUDA whose functions the library knows.
enum { NEWEST_CUDA = 13020 };

// Gives NULL if that release had no such function. Sets `exists` if any has.
void *find_function(const char *name, int version, bool per_thread, bool *exists);
