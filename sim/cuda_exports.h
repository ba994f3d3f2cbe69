// The table of cuda_functions.h, with each function's address.
#pragma once

#include <stdbool.h>

struct row {
    const char *name; // NULL in the last row
    int since;
    bool per_thread;
    void *function;
};

extern const struct row rows[];
