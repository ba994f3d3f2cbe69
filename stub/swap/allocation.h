// Admits new swappable memory. It counts against the memory limit, which can refuse it, and against
// the resident limit, for which it waits.
#pragma once

#include "core/share.h"
#include "driver.h"

// Reports whether new memory can be swappable.
bool allocation_may_swap(void);

// Admits `bytes`, and `padding` that never causes a refusal, and then has `create` make chunks of
// that total size, under chunks_lock. If that fails, it must drop the chunks that it has made, and
// give their total size in `made`. It is called again while it returns GPU_IS_FULL.
typedef CUresult create_chunks(void *request, uint64_t *made);
CUresult allocate_swappable(struct share *share, uint64_t bytes, uint64_t padding,
                            create_chunks *create, void *request);
