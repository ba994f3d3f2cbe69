// Allocating and freeing at random, from several threads. Each prints its pairs and returns CUDA's
// first error other than out-of-memory.
#pragma once

#include "ways.h"

// Plain memory, up to `largest` bytes at a time. It frees everything at the end.
int churn(CUcontext context, size_t largest);

// Uses every allocation method that is safe across threads. What is allocated at the end stays for
// the next call.
int mix(CUcontext context, CUdevice device, unsigned seed);
