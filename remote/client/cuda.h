// Declarations shared by the files of the remote libcuda.so.1.
#pragma once

#include "client.h"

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

// ---- Contexts: cuda_contexts.c and cuda_primaries.c ----

// Counts the calls that may have destroyed a context.
extern _Atomic uint64_t contexts_destroyed;

// Drops what is cached about contexts if `result` is success, and returns it.
CUresult after_context_destroyed(int result);

// Reports whether a context is known to be an active primary one, and of which device.
bool is_active_primary(CUcontext context, CUdevice *device);
void primaries_forget(void);

// ---- Others ----

// Reports whether an address is mapped in this process, and so is not the device's.
bool is_host_address(uint64_t address);

// Waits for the host functions that have been launched so far.
void host_functions_await(void);

// Reports whether a stream of this process may be capturing.
bool may_be_capturing(void);

// Drops what is cached about device allocations, one of which has been freed.
void allocations_forget(void);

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
