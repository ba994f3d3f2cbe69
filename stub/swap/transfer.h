// Moves chunks between the GPU and the host image. Only the mover calls these.
//
// A chunk is released only once its copy is known to have succeeded, and counts as back only once
// the copy in the other direction has.
#pragma once

#include <stdbool.h>

#include "driver.h"

// Copies resident chunks to the image, until all are there or `goes_on` returns false. The process
// must be drained. If the application makes a call meanwhile, the caller must then discard the
// copies. Returns CUDA_ERROR_NOT_READY if the image is too small.
CUresult transfer_copy_out(bool (*goes_on)(void));

// The same for the chunks that exceed the resident limit, each of which it then releases. The gate
// must be closed.
CUresult transfer_evict(void);

// Brings back the chunks that the resident limit has room for. Returns CUDA_ERROR_NOT_READY if
// others remain.
CUresult transfer_restore(void);

// Reports whether the image has every chunk.
bool transfer_is_copied(void);

// Forgets the copies, since the application may have changed the memory. All must be resident.
void transfer_discard_copies(void);

// Moves the copies to the start of the image, and frees the rest of that.
void transfer_compact(void);

// Releases all chunks with no copy, so their contents are lost. The gate is closed and empty.
void transfer_abandon(void);
bool transfer_has_abandoned_any(void);
