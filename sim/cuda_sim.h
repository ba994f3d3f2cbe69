// Declarations shared by the files of the simulated libcuda.so.1.
#pragma once

#include <pthread.h>

#include "abi/cuda_frameworks.h"
#include "abi/cuda_properties.h"
#include "engine.h"

enum {
    MiB = 1 << 20,
    NUMA_NODES = 2,
    THREADS_PER_MULTIPROCESSOR = 2048,
    MAX_BLOCKS_PER_MULTIPROCESSOR = 32,
    RESERVED_SHARED_BYTES = 1 << 10, // for each block
    CLOCK_KHZ = 1500000,
};

#define EXPORT __attribute__((visibility("default")))

// Returns from the calling function unless `call` succeeds.
#define TRY(call)                                                                                  \
    do {                                                                                           \
        CUresult result_ = (call);                                                                 \
        if (result_ != CUDA_SUCCESS)                                                               \
            return result_;                                                                        \
    } while (0)

#define CHECK_OR_FAIL(condition, error) TRY((condition) ? CUDA_SUCCESS : CUDA_ERROR_##error)
#define CHECK_ARGUMENT(condition) CHECK_OR_FAIL(condition, INVALID_VALUE)

// One re-entrant spinlock guards all of the process's driver state. It is never held while waiting
// for the device.
bool driver_lock(void);
void driver_unlock(const bool *held);

#define SCOPED_DRIVER_LOCK()                                                                       \
    __attribute__((cleanup(driver_unlock))) const bool held_ = driver_lock()

// Starts an API call: returns an error unless CUDA is initialized, and holds the lock to the end of
// the block.
#define ENTER()                                                                                    \
    TRY(check_initialized());                                                                      \
    SCOPED_DRIVER_LOCK()

// Defines a function and its per-thread default stream variant, each of which returns `call`.
// Inside `call`, OR_DEFAULT(stream) resolves the null stream to that variant's default.
#define DEFINE_WITH_PER_THREAD(name, suffix, parameters, call)                                     \
    CUresult name parameters                                                                       \
    {                                                                                              \
        const CUstream default_stream = CU_STREAM_LEGACY;                                          \
        return call;                                                                               \
    }                                                                                              \
    EXPORT __typeof__(name) name##suffix;                                                          \
    CUresult name##suffix parameters                                                               \
    {                                                                                              \
        const CUstream default_stream = CU_STREAM_PER_THREAD;                                      \
        return call;                                                                               \
    }
#define OR_DEFAULT(stream) ((stream) ? (stream) : default_stream)

// Defines another version of a function, which differs in nothing that is simulated.
#define DEFINE_ALIAS(name, other, parameters, arguments)                                           \
    EXPORT __typeof__(other) name;                                                                 \
    CUresult name parameters                                                                       \
    {                                                                                              \
        return other arguments;                                                                    \
    }

// Reports whether the option strict-memory is set. It may be called before cuInit.
static inline bool is_strict(void)
{
    return state && state->options & OPTION_STRICT_MEMORY;
}

static inline uint64_t round_up(uint64_t bytes, uint64_t step)
{
    return bytes > UINT64_MAX - step ? UINT64_MAX / step * step : (bytes + step - 1) / step * step;
}

static inline unsigned clamp_32(size_t bytes)
{
    return bytes < UINT32_MAX ? (unsigned)bytes : UINT32_MAX;
}

// ---- Handles: cuda_objects.c ----

enum kind {
    KIND_NONE,
    KIND_CONTEXT,
    KIND_STREAM,
    KIND_EVENT,
    KIND_MODULE,
    KIND_FUNCTION,
    KIND_LIBRARY,
    KIND_KERNEL,
    KIND_LINK,
    KIND_POOL,
    KIND_PHYSICAL,
    KIND_ARRAY,
    KIND_MIPMAP,
    KIND_GRAPH,
    KIND_NODE,
    KIND_EXEC,
};

enum { OBJECT_BYTES = 512 };

// The header of every object that a handle points to.
struct object {
    _Atomic enum kind kind;
    _Atomic uint32_t serial; // a generation, to detect reuse of the address
    CUcontext context;       // the context whose destruction destroys it, if any
    void (*drop)(void *object);
    struct object *next_free;
};

// Declares `name` as a new zeroed object, or returns out-of-memory from the calling function.
#define NEW_OBJECT(type, name, kind, context, drop)                                                \
    _Static_assert(sizeof *(type)0 <= OBJECT_BYTES, "too large for an object");                    \
    type name = object_new(kind, context, drop);                                                   \
    CHECK_OR_FAIL(name, OUT_OF_MEMORY)

void *object_new(enum kind kind, CUcontext context, void (*drop)(void *));
void object_delete(void *object);

// Reports whether a value is a live handle of this kind. It is safe for any value, and needs no
// lock.
bool object_is(const void *handle, enum kind kind);

// Returns the next object of a kind after `previous`, or the first if that is NULL. KIND_NONE
// matches every kind.
void *object_next(void *previous, enum kind kind);

#define FOR_EACH_OBJECT(type, name, kind)                                                          \
    for (type name = object_next(NULL, kind); name; name = object_next(name, kind))

// Returns a thread ID that is never zero and never reused.
uint64_t this_thread(void);

// ---- Devices: cuda_device.c ----

CUresult check_initialized(void);
CUresult check_forward_compatibility(const struct device *device);
CUresult device_at(CUdevice ordinal, const struct device **device);

// Sets `device` to NULL for a location on the host.
CUresult device_located(CUmemLocation location, const struct device **device);

// ---- Attributes: cuda_attributes.c ----

// The shared memory of a block, for a kernel that has opted in.
int max_shared_bytes(const struct device *device);

// ---- Checkpoints: cuda_checkpoint.c ----

// Waits while the process is locked for a checkpoint.
void wait_for_checkpoint_unlock(void);

// ---- Delays: cuda_delays.c ----

uint64_t delay_begin(uint64_t duration);
void delay_end(const uint64_t *deadline);

// With strict memory, makes the enclosing block last at least this long. It must come before ENTER,
// so that the lock is released first.
#define TAKES_NS(duration)                                                                         \
    __attribute__((cleanup(delay_end))) const uint64_t deadline_ = delay_begin(duration)

// ---- Contexts: cuda_context.c ----

struct CUctx_st {
    struct object object;
    const struct device *device;
    CUdevice ordinal;
    bool primary;
    atomic_bool active;     // only a primary context outlives its resources
    _Atomic CUresult fault; // of a kernel; every later call returns it
    unsigned references, flags;
    uint64_t overhead_bytes;
    size_t limits[CU_LIMIT_PERSISTING_L2_CACHE_SIZE + 1];
    CUstream legacy;
    struct channels *channels;
    CUcontext green_parent; // for a green context, the primary one that it is a part of
};

static inline CUcontext primary_or_self(CUcontext context)
{
    return context->green_parent ? context->green_parent : context;
}

// Reports whether `other` is `context`, or one of its green contexts.
static inline bool context_covers(CUcontext context, CUcontext other)
{
    return other == context || other->green_parent == context;
}

CUresult current_context(CUcontext *context);

// Checks a context, or finds the current one in place of NULL.
CUresult context_or_current(CUcontext *context);

// Allocates device memory that no allocation call accounts for, or frees it if `bytes` is negative.
CUresult context_add_overhead(CUcontext context, int64_t bytes);

// ---- Peer access: cuda_peers.c ----

bool has_peer_access(CUcontext from, CUcontext to);
void end_peer_access(CUcontext context);

// ---- Limits: cuda_limits.c ----

void default_limits(CUcontext context);

// Raises every thread's stack to at least this size, as a launch that needs it does.
CUresult grow_stacks(CUcontext context, size_t bytes);
