// What the files of the remote libcuda.so.1 share.
#pragma once

#include "client.h"
#include "log.h"

// Exports a function and its per-thread twin, each of which returns `call`. In that, ON(stream)
// gives the null stream the meaning that it has for the one or the other.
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

// Refuses a use of a function that is otherwise served.
#define UNSUPPORTED(what)                                                                          \
    ({                                                                                             \
        LOG_ONCE("%s is not supported on a remote GPU", what);                                     \
        CUDA_ERROR_NOT_SUPPORTED;                                                                  \
    })

// ---- Pinned memory: cuda_pinned.c ----

struct block {
    handle id;
    uint64_t address, bytes;
    unsigned flags;
    bool allocated; // by us, and not registered by the program
    CUcontext context;
    // The copies to it that may not have arrived lie between these offsets. The last of them is
    // that one of the link's expected deliveries.
    uint64_t due_from, due_to, last_due;
};

// Finds the block around an address.
bool block_containing(uint64_t address, struct block *block);
bool block_locate(struct region *region);

// Waits for any copy that is on its way to a part of a block, which is about to be read or written.
int block_settle(const struct block *block, uint64_t offset, uint64_t bytes);

// For a region of a block, what must go before a copy from it, and after a copy to it.
int block_stage(CUstream stream, const struct region *region);
int block_expect(CUstream stream, const struct region *region);

// Drops the blocks that went with a context.
void blocks_drop_stale(void);
