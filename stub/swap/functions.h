// The table of the driver's functions, by the index of their thunks.
#pragma once

#include <stdbool.h>

#include "call_kinds.h"
#include "thunks.h"

struct function {
    // Where the call goes on: to a hook of this directory, else to one of stub/cuda, else to the
    // driver. It is NULL until function_resolve has found it, and is set after `kind`.
    void *_Atomic target;
    _Atomic enum call_kind kind;
};

extern __attribute__((visibility("hidden"))) struct function functions[];

// Fills in an entry. Returns false if there is no hook, and the driver lacks the function.
bool function_resolve(unsigned index);

// Returns the thunk that the stub exports under a symbol, or NULL.
void *thunk_of_symbol(const char *symbol);

// Returns a thunk for the function that cuGetProcAddress has found for a name.
void *thunk_of_found(const char *name, void *address);

// Returns a waking thunk for a function that the stub does not know, or NULL if none is left.
void *thunk_of_unknown(void *address);
