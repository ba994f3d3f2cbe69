// Swapping out, and getting ready for that. Only the mover calls these. Those that return a time
// say how soon to call again.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// Reports whether the process has swappable memory in a swap region that is oversubscribed.
bool swap_out_may_come(void);

// Grows and pins the image, and copies the memory there once the process has long been idle.
uint64_t swap_out_prepare(void);

// Releases what the process has beyond its resident limit. It may leave the gate closed.
uint64_t swap_out_step(void);
