// Calls that take or give up memory without saying how much: modules, libraries, a context's
// limits.
#include "admit.h"
#include "capture.h"
#include "core/overhead.h"
#include "core/tenant.h"
#include "devices.h"

// A library is loaded into every context, so no one device is meant.
static void doubt_everywhere(enum doubt doubt)
{
    struct tenant *tenant = tenant_get();
    for (unsigned i = 0; tenant && i < tenant->share_count; i++)
        if (tenant->shares[i].contexts)
            overhead_doubt(&tenant->shares[i], doubt);
}

// The current context's device, before such a call.
struct watch {
    struct share *share;
    uint64_t free;
};

static uint64_t free_on_device(void)
{
    SCOPED_RELAXED_CAPTURE();
    size_t free, total;
    return CALL_CUDA(cuMemGetInfo_v2, &free, &total) == CUDA_SUCCESS ? free : 0;
}

static struct watch begin_watch(void)
{
    struct share *share;
    if (share_of_context(&share) != CUDA_SUCCESS || !share)
        return (struct watch){0};
    return (struct watch){share, free_on_device()};
}

// Returns what a call has taken if that does not fit, and otherwise zero. A framework loads modules
// by the thousand, so NVML is asked at once only if the device has lost more than the share has
// left.
static uint64_t taken_too_much(struct watch watch)
{
    doubt_everywhere(MAY_HAVE_GROWN);
    if (!watch.share)
        return 0;
    uint64_t lost = excess(watch.free, free_on_device());
    watch.share->unmeasured += lost;
    struct balance balance = share_balance(watch.share);
    if (!lost || watch.share->unmeasured <= excess(balance.limit, balance.used))
        return 0;

    uint64_t before = overhead_of(watch.share);
    reclaim(watch.share);
    overhead_settle(watch.share);
    balance = share_balance(watch.share);
    return balance.used > balance.limit ? min_u64(lost, excess(overhead_of(watch.share), before))
                                        : 0;
}

static CUresult refuse_undone(struct watch watch, uint64_t bytes)
{
    doubt_everywhere(MAY_HAVE_SHRUNK);
    overhead_settle(watch.share);
    return refuse(watch.share, bytes);
}

// The body of a hook that makes `call`, and takes it back with `undo` if it does not fit.
#define WATCH(call, undo)                                                                          \
    struct watch watch = begin_watch();                                                            \
    TRY(call);                                                                                     \
    uint64_t bytes = taken_too_much(watch);                                                        \
    if (!bytes)                                                                                    \
        return CUDA_SUCCESS;                                                                       \
    undo;                                                                                          \
    return refuse_undone(watch, bytes)

#define LOAD_MODULE(...) WATCH(CALL_CUDA(__VA_ARGS__), CALL_CUDA(cuModuleUnload, *module))
#define LOAD_LIBRARY(...) WATCH(CALL_CUDA(__VA_ARGS__), CALL_CUDA(cuLibraryUnload, *library))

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

// Memory that has come back is credited at once, for the tenant's other processes to use.
static CUresult note_given_up(struct watch watch, CUresult result)
{
    TRY(result);
    doubt_everywhere(MAY_HAVE_SHRUNK);
    if (watch.share && free_on_device() > watch.free)
        overhead_settle(watch.share);
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module)
{
    struct watch watch = begin_watch();
    return note_given_up(watch, CALL_CUDA(cuModuleUnload, module));
}

CUresult cuLibraryUnload(CUlibrary library)
{
    struct watch watch = begin_watch();
    return note_given_up(watch, CALL_CUDA(cuLibraryUnload, library));
}

CUresult cuCtxSetLimit(CUlimit limit, size_t value)
{
    size_t old = 0;
    CALL_CUDA(cuCtxGetLimit, &old, limit);
    if (value < old) {
        struct watch watch = begin_watch();
        return note_given_up(watch, CALL_CUDA(cuCtxSetLimit, limit, value));
    }
    WATCH(CALL_CUDA(cuCtxSetLimit, limit, value), CALL_CUDA(cuCtxSetLimit, limit, old));
}
