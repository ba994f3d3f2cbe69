// This process's live allocations by address, so that a free knows what to credit.
#pragma once

#include "share.h"

struct allocation {
    uint64_t address; // never zero
    uint64_t bytes;
    struct share *share;
};

// Records an allocation whose address is not in the table. Returns false if host memory is short.
bool allocations_add(struct allocation allocation);

// Removes the allocation at `address` and returns it in `taken`, if there is one.
bool allocations_take(uint64_t address, struct allocation *taken);

// Empties the table in a forked child.
void allocations_forget(void);
