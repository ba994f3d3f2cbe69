// Accounting for CUDA's virtual memory management (VMM) API. Physical memory from cuMemCreate lives
// until its last handle reference, its last mapping and the last array that uses it are all gone,
// in any order.
#pragma once

#include <stdint.h>

// Drops an array's references to the allocations that were mapped into it.
void vmm_release_array_refs(uint64_t array);
