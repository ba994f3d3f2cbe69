// Hooks for creating and destroying contexts. A context is charged as overhead, and destroying it
// frees the linear, pitched, managed and array memory that was allocated in it.
#include "admit.h"
#include "core/gate.h"
#include "core/overhead.h"
#include "core/swappable.h"
#include "devices.h"
#include "stream_owners.h"

// The state of a context's creation.
struct context_creation {
    CUdevice device;
    struct share *share;
    uint64_t overhead_before;
    // The tenant's first context is admitted whatever it costs, so that an application in a tiny
    // share gets far enough to see that no memory is free.
    bool first;
};

// Reserves the estimated cost first, so that processes that start together cannot all count on the
// same free memory.
static CUresult begin_creation(struct context_creation *creation, CUdevice device)
{
    creation->device = device;
    TRY(share_of_device(device, &creation->share));
    struct share *share = creation->share;
    if (!share)
        return CUDA_SUCCESS;
    uint64_t estimate = share->device->context_bytes;
    struct balance balance = share_balance(share);
    if (sat_sub(balance.limit, balance.used) < estimate) {
        reclaim(share);
        balance = share_balance(share);
    }
    creation->first = balance.limit && !balance.used;
    if (balance.used >= balance.limit || (SWAPPABLE && !unswappable_fits(share, estimate)))
        return report_out_of_memory(share, estimate);

    SCOPED_MUTEX(&share->accounting_lock);
    creation->overhead_before = overhead_of(share);
    overhead_set(share,
                 creation->overhead_before + min_u64(estimate, balance.limit - balance.used));
    share->contexts++;
    return CUDA_SUCCESS;
}

static void cancel_creation(const struct context_creation *creation)
{
    overhead_set(creation->share, creation->overhead_before);
    creation->share->contexts--;
}

// Replaces the estimate with a measurement, or refunds it if the driver call failed. Returns false
// if the context was created but exceeds the limit: the caller must then destroy it and call
// reject_creation.
static bool charge_creation(const struct context_creation *creation, CUresult result)
{
    struct share *share = creation->share;
    if (!share)
        return true;
    if (result != CUDA_SUCCESS) {
        cancel_creation(creation);
        return true;
    }
    if (!overhead_measure(share, creation->overhead_before))
        overhead_set(share, creation->overhead_before + share->device->context_bytes);
    SCOPED_MUTEX(&share->accounting_lock);
    share->min_overhead += sat_sub(share->overhead, creation->overhead_before);
    struct balance balance = share_balance(share);
    return creation->first || balance.used <= balance.limit;
}

static CUresult reject_creation(const struct context_creation *creation)
{
    uint64_t cost = sat_sub(creation->share->overhead, creation->overhead_before);
    cancel_creation(creation);
    return report_out_of_memory(creation->share, cost);
}

static void release_context_memory(CUcontext context, struct share *share)
{
    if (SWAPPABLE)
        contexts_note_destroyed(context);
    records_take_all(context, release_record);
    if (!share)
        return;
    SCOPED_MUTEX(&share->accounting_lock);
    unsigned before = share->contexts;
    if (before > 0)
        share->contexts--;
    if (before <= 1)
        overhead_set(share, 0);
    else if (!overhead_measure(share, 0))
        overhead_set(share, overhead_of(share) / before * (before - 1));
}

// ---- Primary contexts. The driver counts the retains, so the stub asks it whether one is active.
// ----

static bool primary_is_active(CUdevice device)
{
    unsigned flags;
    int active;
    return CALL_CUDA(cuDevicePrimaryCtxGetState, device, &flags, &active) == CUDA_SUCCESS && active;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    SCOPED_MUTEX(&mutexes.contexts);
    unsigned flags;
    int active;
    if (CALL_CUDA(cuDevicePrimaryCtxGetState, device, &flags, &active) != CUDA_SUCCESS || active)
        return CALL_CUDA(cuDevicePrimaryCtxRetain, context, device);

    struct context_creation creation;
    TRY(begin_creation(&creation, device));
    CUresult result = CALL_CUDA(cuDevicePrimaryCtxRetain, context, device);
    if (charge_creation(&creation, result))
        return result;
    CALL_CUDA(cuDevicePrimaryCtxRelease, device);
    if (primary_is_active(device)) // retains from before a reset still count
        CALL_CUDA(cuDevicePrimaryCtxReset, device);
    return reject_creation(&creation);
}

static CUresult close_primary(enum function_id id, CUdevice device)
{
    SCOPED_MUTEX(&mutexes.contexts);
    CUcontext context = NULL;
    if (primary_is_active(device) &&
        CALL_CUDA(cuDevicePrimaryCtxRetain, &context, device) == CUDA_SUCCESS)
        CALL_CUDA(cuDevicePrimaryCtxRelease, device); // the retain was only to learn the handle
    struct kernel_timer *timer = context ? gate_lock_context(context) : NULL;
    CUresult result = CALL_CUDA_BY_ID(id, cuDevicePrimaryCtxRelease, device);
    bool closed = result == CUDA_SUCCESS && context && !primary_is_active(device);
    gate_unlock_context(timer, closed ? context : NULL);
    struct share *share;
    if (closed && share_of_device(device, &share) == CUDA_SUCCESS)
        release_context_memory(context, share);
    return result;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    return close_primary(FN_cuDevicePrimaryCtxRelease, device);
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device)
{
    return close_primary(FN_cuDevicePrimaryCtxRelease_v2, device);
}

CUresult cuDevicePrimaryCtxReset(CUdevice device)
{
    return close_primary(FN_cuDevicePrimaryCtxReset, device);
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice device)
{
    return close_primary(FN_cuDevicePrimaryCtxReset_v2, device);
}

// ---- Other contexts. Their record's `bytes` counts cuCtxAttach's references. ----

static CUresult finish_creation(const struct context_creation *creation, CUresult result,
                                const CUcontext *context)
{
    bool fits = charge_creation(creation, result);
    if (result != CUDA_SUCCESS || !creation->share)
        return result;
    struct record record = {
        .kind = RECORD_CONTEXT, .key = (uintptr_t)*context, .share = creation->share};
    if (fits && records_put(record, &(struct record){0})) {
        if (SWAPPABLE)
            contexts_note_created(*context, creation->device);
        return CUDA_SUCCESS;
    }
    CALL_CUDA(cuCtxDestroy_v2, *context);
    return reject_creation(creation);
}

#define CREATE(symbol, ...)                                                                        \
    SCOPED_MUTEX(&mutexes.contexts);                                                               \
    struct context_creation creation;                                                              \
    TRY(begin_creation(&creation, device));                                                        \
    stream_owners_forget_current();                                                                \
    return finish_creation(&creation, CALL_CUDA(symbol, __VA_ARGS__), context)

CUresult cuCtxCreate(CUcontext *context, unsigned flags, CUdevice device)
{
    CREATE(cuCtxCreate, context, flags, device);
}

CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device)
{
    CREATE(cuCtxCreate_v2, context, flags, device);
}

CUresult cuCtxCreate_v3(CUcontext *context, struct CUexecAffinityParam_st *affinities, int count,
                        unsigned flags, CUdevice device)
{
    CREATE(cuCtxCreate_v3, context, affinities, count, flags, device);
}

CUresult cuCtxCreate_v4(CUcontext *context, struct CUctxCreateParams_st *parameters, unsigned flags,
                        CUdevice device)
{
    CREATE(cuCtxCreate_v4, context, parameters, flags, device);
}

CUresult cuCtxAttach(CUcontext *context, unsigned flags)
{
    SCOPED_MUTEX(&mutexes.contexts);
    struct record record;
    TRY(CALL_CUDA(cuCtxAttach, context, flags));
    if (records_find(RECORD_CONTEXT, (uintptr_t)*context, &record)) {
        record.bytes++;
        records_put(record, &(struct record){0});
    }
    return CUDA_SUCCESS;
}

static CUresult close_context(enum function_id id, CUcontext context)
{
    SCOPED_MUTEX(&mutexes.contexts);
    struct record record;
    struct kernel_timer *timer = context ? gate_lock_context(context) : NULL;
    CUresult result = CALL_CUDA_BY_ID(id, cuCtxDestroy, context);
    // The context may survive a detach. Abandoning it then only leaks a few events.
    gate_unlock_context(timer, result == CUDA_SUCCESS ? context : NULL);
    TRY(result);
    if (!records_take(RECORD_CONTEXT, (uintptr_t)context, &record))
        return CUDA_SUCCESS;
    if (id == FN_cuCtxDetach && record.bytes > 0) {
        record.bytes--;
        records_put(record, &(struct record){0});
    } else {
        release_context_memory(context, record.share);
    }
    return CUDA_SUCCESS;
}

CUresult cuCtxDetach(CUcontext context)
{
    return close_context(FN_cuCtxDetach, context);
}

CUresult cuCtxDestroy(CUcontext context)
{
    return close_context(FN_cuCtxDestroy, context);
}

CUresult cuCtxDestroy_v2(CUcontext context)
{
    return close_context(FN_cuCtxDestroy_v2, context);
}

// A green context shares the primary context's memory, but has events of its own.
CUresult cuGreenCtxDestroy(CUgreenCtx green)
{
    CUcontext context = NULL;
    CALL_CUDA(cuCtxFromGreenCtx, &context, green);
    struct kernel_timer *timer = context ? gate_lock_context(context) : NULL;
    CUresult result = CALL_CUDA(cuGreenCtxDestroy, green);
    gate_unlock_context(timer, result == CUDA_SUCCESS ? context : NULL);
    return result;
}
