// Declarations shared by the files of cuda-notebook.
#pragma once

#include <stdbool.h>

#include "abi/cuda_launches.h"
#include "abi/cuda_pointers.h"

// Returns from the calling function unless `call` succeeds.
#define TRY(call)                                                                                  \
    do {                                                                                           \
        CUresult result_ = (call);                                                                 \
        if (result_ != CUDA_SUCCESS)                                                               \
            return result_;                                                                        \
    } while (0)

// Device memory whose contents are known at all times: a pattern of its own, to which each cell has
// added.
struct block {
    CUdeviceptr address;
    size_t bytes;
    bool is_mapped; // it is made of the VMM API's allocations, whose handles have been released
    uint64_t seed, cells;
};

// A cell changes one word in so many bytes, by this much.
enum { STRIDE = 64 << 10, INCREMENT = 0x9e3779b9 };

// These need a current context. A block that could not be made has no address.
CUresult block_make(struct block *block, size_t bytes, bool is_mapped);
CUresult block_free(struct block *block);

// Adds the number of wrong words in part of a block to `wrong`.
CUresult block_check(const struct block *block, size_t offset, size_t bytes, uint64_t *wrong);

// Frees what the calling thread has used for those.
void block_close_buffer(void);
