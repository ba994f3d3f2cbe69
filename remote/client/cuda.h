// Declarations shared by the files of the remote libcuda.so.1.
#pragma once

#include "client.h"
#include "log.h"

// Exports a function and its per-thread default stream variant, each of which returns `call`.
// Inside `call`, OR_DEFAULT(stream) resolves the null stream to that variant's default.
#define EXPORT_WITH_PER_THREAD(name, suffix, parameters, call)                                     \
    EXPORT_WITH_DEFAULT(name, NULL, parameters, call)                                              \
    EXPORT_WITH_DEFAULT(name##suffix, CU_STREAM_PER_THREAD, parameters, call)
#define EXPORT_WITH_DEFAULT(name, stream, parameters, call)                                        \
    EXPORT_AS(name, parameters)                                                                    \
    {                                                                                              \
        const CUstream default_stream = stream;                                                    \
        return call;                                                                               \
    }
#define OR_DEFAULT(stream) ((stream) ? (stream) : default_stream)

// Exports an older version of a function, which differs in nothing that matters here.
#define EXPORT_ALIAS(name, other)                                                                  \
    EXPORT __typeof__(other) exported_##name __asm__(#name) ALIAS(other)
#define ALIAS(other) __attribute__((alias(#other)))

// Logs and rejects an unsupported use of a function that is otherwise supported.
#define UNSUPPORTED(what)                                                                          \
    ({                                                                                             \
        LOG_ONCE("%s is not supported on a remote GPU", what);                                     \
        CUDA_ERROR_NOT_SUPPORTED;                                                                  \
    })

// ---- Pinned memory: cuda_pinned.c ----

// A block of pinned host memory.
struct block {
    handle id;
    uint64_t address, bytes;
    unsigned flags;
    bool allocated; // allocated by us, not registered by the application
    CUcontext context;
    // Pending copies to the block lie between these offsets. `last_due` is the delivery number of
    // the latest.
    uint64_t due_from, due_to, last_due;
};

// Finds the block that contains an address.
bool block_containing(uint64_t address, struct block *block);
bool block_locate(struct region *region);

// Waits for pending copies to a range of a block, which is about to be read or written.
int block_settle(const struct block *block, uint64_t offset, uint64_t bytes);

// block_stage uploads a region before a copy from it. block_expect requests its delivery after a
// copy to it.
int block_stage(CUstream stream, const struct region *region);
int block_expect(CUstream stream, const struct region *region);

// Drops the blocks that were destroyed with their context.
void blocks_drop_stale(void);
