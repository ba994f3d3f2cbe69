// The mover is the stub's thread that swaps the process out and in. cuInit starts it.
#pragma once

#include <stdbool.h>

bool mover_is_running(void);

// Reports whether the process has begun to exit, which waits for the mover's current step.
bool mover_is_exiting(void);

// Has the mover look at the process's state again.
void mover_notify(void);

// The same, and has it tell the hypervisor that the usage file has changed.
void mover_report(void);
