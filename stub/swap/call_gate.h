// The gate that keeps the application's calls away from memory that is being swapped.
//
// A thread counts itself in and then tests the gate, and the mover closes the gate and then waits
// for the count to be zero. So no call that has passed the test can still be on its way to the
// driver when memory is unmapped.
#pragma once

#include <stdbool.h>

#include "driver.h"

enum gate_state {
    GATE_OPEN,
    // All memory is resident, and the next call opens the gate by itself. As long as it stays ajar,
    // the mover knows that no call has begun.
    GATE_AJAR,
    GATE_CLOSED,
};

// ---- For the application's threads. Calls may nest. ----

// Blocks while the gate is closed. It fails if a swap-in does, and must then not be left.
CUresult call_gate_enter(void);
void call_gate_leave(void);

// These bracket a wait in the middle of a call, during which the process may be swapped out. After
// an error the call must return it, and touch no memory.
void call_gate_step_out(void);
CUresult call_gate_step_in(void);

// ---- For the mover ----

enum gate_state call_gate_state(void);

// Closes the gate. Returns whether it was ajar or closed until then.
bool call_gate_close(void);

// Closes the gate only if it is ajar.
bool call_gate_close_if_ajar(void);

// All memory must be resident. It returns once the threads that were blocked have passed.
void call_gate_set_ajar(void);

// Reports whether no thread is inside. That lasts only while the gate is closed.
bool call_gate_is_empty(void);

// Reports whether a launch is waiting for its compute limit, its time slice or the end of a pause.
bool call_gate_has_paused_launch(void);

// Makes the calls that are blocked now return an error.
void call_gate_fail(CUresult error);
