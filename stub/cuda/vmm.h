// A block is physical memory from cuMemCreate. It lives until its last handle reference, its last
// mapping and the last array that uses it are all gone, in whatever order.
#pragma once

#include <stdint.h>

// Lets go of the blocks that have been mapped into an array.
void vmm_release_array_refs(uint64_t array);
