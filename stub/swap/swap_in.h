// Swapping in, for a blocked call or on the hypervisor's order. Only the mover calls these.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "driver.h"

// Ignores the orders from before the process started.
void swap_in_start(void);

bool swap_in_is_wanted(void);

// Brings back as much as the resident limit allows, and returns how soon to call again. The gate
// stays closed.
uint64_t swap_in_step(void);

// Sets the error that calls return while the process has abandoned memory that it has not freed.
void swap_in_note_fault(CUresult error);
