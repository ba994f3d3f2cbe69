// Where the stub calls into stub/swap. Each call is under `if (SWAPPABLE)`, so the stub of
// guaranteed tenants, which is built without that directory, has none of them.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#ifndef SWAPPABLE
#define SWAPPABLE 0
#endif

struct share;

// ---- Unswappable memory: swap/unswappable.c ----

// Reports whether the device has room kept for that much more. If not, the call must fail with
// out-of-memory and no effect. It is then repeated, once the hypervisor has made room.
bool unswappable_fits(struct share *share, uint64_t bytes);

// Like unswappable_fits, and counts the bytes if they do.
bool unswappable_take(struct share *share, uint64_t bytes);

// These count memory that the process already holds, or has freed.
void unswappable_add(struct share *share, uint64_t bytes);
void unswappable_subtract(struct share *share, uint64_t bytes);

// Reports whether the thread's current call has found too little room.
bool unswappable_ran_short(void);

// ---- Launches that are throttled or paused: swap/call_gate.c ----

// Lets the process be swapped out while this thread's launch waits to be admitted.
void call_gate_pause(void);

// Ends a pause. The first returns false where the second would block.
bool call_gate_try_resume(void);
void call_gate_resume(void);

// Returns the driver's error if the launch must not be made, because a swap-in has failed.
int call_gate_refusal(void);

// ---- Contexts: swap/contexts.c ----

void contexts_note_created(void *context, int device);
void contexts_note_destroyed(void *context);

// ---- Lookups: swap/lookup.c ----

// Returns the function that dlsym should jump to, or NULL if the symbol is not the CUDA driver's.
void *route_driver_symbol(void *handle, const char *symbol);
