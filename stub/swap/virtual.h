// The application's own use of the VMM API. The driver's handle for a chunk changes at each
// swap-in, so the application gets a stand-in, which is the chunk's address.
#pragma once

#include "chunks.h"

// Returns the chunk behind a stand-in, or NULL for any other handle. The caller holds chunks_lock.
struct chunk *chunk_of_handle(CUmemGenericAllocationHandle handle);
