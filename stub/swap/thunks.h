// The thunks of thunks.S, through which every call of the application reaches the CUDA driver.
#pragma once

// Thunk n is at `thunks + n * THUNK_BYTES`. First come those of cuda_functions.h, in its order and
// exported under its names, and then the spare ones, for the functions of a newer driver.
#define THUNK_BYTES 16
#define SPARE_THUNKS 512

#ifndef __ASSEMBLER__

#include <stdbool.h>

#include "driver.h"

extern __attribute__((visibility("hidden"))) char thunks[];

// A thunk calls this first, and then the function that it returns, with the application's
// arguments.
void *thunk_enter(unsigned index);

// It then calls this. If it returns true, the thunk starts over.
bool thunk_leave(unsigned index, CUresult result);

#endif
