// Hooks for the calls that allocate or free an unstated amount of memory: loading modules and
// libraries, and setting a context's limits. The cost is measured afterwards, and the call is
// undone if it exceeds the share.
#include "admit.h"
#include "capture.h"
#include "core/overhead.h"
#include "core/tenant.h"
#include "devices.h"

// A library is loaded into every context, so any device's overhead may have changed.
static void mark_all_dirty(enum overhead_change change)
{
    struct tenant *tenant = tenant_get();
    for (unsigned i = 0; tenant && i < tenant->share_count; i++)
        if (tenant->shares[i].contexts)
            overhead_mark_dirty(&tenant->shares[i], change);
}

// The current context's share and its device's free memory, before such a call.
struct snapshot {
    struct share *share;
    uint64_t free;
};

static uint64_t free_on_device(void)
{
    SCOPED_RELAXED_CAPTURE();
    size_t free;
    size_t total;
    return CALL_CUDA(cuMemGetInfo_v2, &free, &total) == CUDA_SUCCESS ? free : 0;
}

static struct snapshot take_snapshot(void)
{
    struct share *share;
    if (share_of_context(&share) != CUDA_SUCCESS || !share)
        return (struct snapshot){0};
    return (struct snapshot){share, free_on_device()};
}

// Returns what a call consumed if that exceeds the share, and otherwise zero. A framework loads
// thousands of modules, so this measures at once only if the device's free memory has dropped by
// more than the share has left.
static uint64_t bytes_over_limit(struct snapshot before)
{
    mark_all_dirty(OVERHEAD_MAY_HAVE_GROWN);
    if (!before.share)
        return 0;
    uint64_t consumed = sat_sub(before.free, free_on_device());
    before.share->unmeasured += consumed;
    struct balance balance = share_balance(before.share);
    if (!consumed || before.share->unmeasured <= sat_sub(balance.limit, balance.used))
        return 0;

    uint64_t old_overhead = overhead_of(before.share);
    reclaim(before.share);
    overhead_refresh(before.share);
    balance = share_balance(before.share);
    return balance.used > balance.limit
               ? min_u64(consumed, sat_sub(overhead_of(before.share), old_overhead))
               : 0;
}

static CUresult fail_after_undo(struct snapshot before, uint64_t bytes)
{
    mark_all_dirty(OVERHEAD_MAY_HAVE_SHRUNK);
    overhead_refresh(before.share);
    return report_out_of_memory(before.share, bytes);
}

// The body of a hook that makes `call`, and reverts it with `undo` if it exceeds the share.
#define CALL_OR_UNDO(call, undo)                                                                   \
    struct snapshot before = take_snapshot();                                                      \
    TRY(call);                                                                                     \
    uint64_t bytes = bytes_over_limit(before);                                                     \
    if (!bytes)                                                                                    \
        return CUDA_SUCCESS;                                                                       \
    undo;                                                                                          \
    return fail_after_undo(before, bytes)

#define LOAD_MODULE(...) CALL_OR_UNDO(CALL_CUDA(__VA_ARGS__), CALL_CUDA(cuModuleUnload, *module))
#define LOAD_LIBRARY(...) CALL_OR_UNDO(CALL_CUDA(__VA_ARGS__), CALL_CUDA(cuLibraryUnload, *library))

CUresult cuModuleLoad(CUmodule *module, const char *path)
{
    LOAD_MODULE(cuModuleLoad, module, path);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    LOAD_MODULE(cuModuleLoadData, module, image);
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, int *options,
                            void **values)
{
    LOAD_MODULE(cuModuleLoadDataEx, module, image, count, options, values);
}

CUresult cuModuleLoadFatBinary(CUmodule *module, const void *image)
{
    LOAD_MODULE(cuModuleLoadFatBinary, module, image);
}

CUresult cuLibraryLoadData(CUlibrary *library, const void *image, int *jit_options,
                           void **jit_values, unsigned jit_count, int *options, void **values,
                           unsigned count)
{
    LOAD_LIBRARY(cuLibraryLoadData, library, image, jit_options, jit_values, jit_count, options,
                 values, count);
}

CUresult cuLibraryLoadFromFile(CUlibrary *library, const char *path, int *jit_options,
                               void **jit_values, unsigned jit_count, int *options, void **values,
                               unsigned count)
{
    LOAD_LIBRARY(cuLibraryLoadFromFile, library, path, jit_options, jit_values, jit_count, options,
                 values, count);
}

// Freed memory is credited at once, so that the tenant's other processes can use it.
static CUresult note_released(struct snapshot before, CUresult result)
{
    TRY(result);
    mark_all_dirty(OVERHEAD_MAY_HAVE_SHRUNK);
    if (before.share && free_on_device() > before.free)
        overhead_refresh(before.share);
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module)
{
    struct snapshot before = take_snapshot();
    return note_released(before, CALL_CUDA(cuModuleUnload, module));
}

CUresult cuLibraryUnload(CUlibrary library)
{
    struct snapshot before = take_snapshot();
    return note_released(before, CALL_CUDA(cuLibraryUnload, library));
}

CUresult cuCtxSetLimit(CUlimit limit, size_t value)
{
    size_t old = 0;
    CALL_CUDA(cuCtxGetLimit, &old, limit);
    if (value < old) {
        struct snapshot before = take_snapshot();
        return note_released(before, CALL_CUDA(cuCtxSetLimit, limit, value));
    }
    CALL_OR_UNDO(CALL_CUDA(cuCtxSetLimit, limit, value), CALL_CUDA(cuCtxSetLimit, limit, old));
}
