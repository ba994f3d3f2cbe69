// A context costs memory, and its end frees the plain, pitched, managed and array memory made in
// it.
#include "admit.h"
#include "core/gate.h"
#include "core/overhead.h"
#include "devices.h"

// A context that is being made.
struct opening {
    struct share *share;
    uint64_t overhead_before;
    // The tenant's first context is let through whatever it costs, so that a program in a tiny
    // share gets as far as seeing that nothing is free.
    bool first;
};

// Sets the likely cost aside, so that processes which start together do not all count on one room.
static CUresult begin_opening(struct opening *opening, CUdevice device)
{
    TRY(share_of_device(device, &opening->share));
    struct share *share = opening->share;
    if (!share)
        return CUDA_SUCCESS;
    uint64_t estimate = share->device->context_bytes;
    struct balance balance = share_balance(share);
    if (excess(balance.limit, balance.used) < estimate) {
        reclaim(share);
        balance = share_balance(share);
    }
    opening->first = balance.limit && !balance.used;
    if (balance.used >= balance.limit)
        return refuse(share, estimate);

    LOCK(&share->books);
    opening->overhead_before = overhead_of(share);
    overhead_set(share, opening->overhead_before + min_u64(estimate, balance.limit - balance.used));
    share->contexts++;
    return CUDA_SUCCESS;
}

static void abandon_opening(const struct opening *opening)
{
    overhead_set(opening->share, opening->overhead_before);
    opening->share->contexts--;
}

// Takes the driver's answer. Returns false for a context that has been made and does not fit: the
// caller must destroy it, and then refuse it.
static bool finish_opening(const struct opening *opening, CUresult result)
{
    struct share *share = opening->share;
    if (share && result != CUDA_SUCCESS)
        abandon_opening(opening);
    if (!share || result != CUDA_SUCCESS)
        return true;
    if (!overhead_measure(share, opening->overhead_before))
        overhead_set(share, opening->overhead_before + share->device->context_bytes);
    LOCK(&share->books);
    share->least_overhead += excess(share->overhead, opening->overhead_before);
    struct balance balance = share_balance(share);
    return opening->first || balance.used <= balance.limit;
}

static CUresult refuse_opening(const struct opening *opening)
{
    uint64_t cost = excess(opening->share->overhead, opening->overhead_before);
    abandon_opening(opening);
    return refuse(opening->share, cost);
}

static void note_closed(CUcontext context, struct share *share)
{
    records_take_all(context, retire);
    if (!share)
        return;
    LOCK(&share->books);
    unsigned before = share->contexts;
    share->contexts -= before > 0;
    if (before <= 1)
        overhead_set(share, 0);
    else if (!overhead_measure(share, 0))
        overhead_set(share, overhead_of(share) / before * (before - 1));
}

// ---- Primary contexts. The driver counts their retains, and is asked when one comes or goes. ----

static bool primary_is_active(CUdevice device)
{
    unsigned flags;
    int active;
    return CALL_CUDA(cuDevicePrimaryCtxGetState, device, &flags, &active) == CUDA_SUCCESS && active;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    LOCK(&mutexes.contexts);
    unsigned flags;
    int active;
    if (CALL_CUDA(cuDevicePrimaryCtxGetState, device, &flags, &active) != CUDA_SUCCESS || active)
        return CALL_CUDA(cuDevicePrimaryCtxRetain, context, device);

    struct opening opening;
    TRY(begin_opening(&opening, device));
    CUresult result = CALL_CUDA(cuDevicePrimaryCtxRetain, context, device);
    if (finish_opening(&opening, result))
        return result;
    CALL_CUDA(cuDevicePrimaryCtxRelease, device);
    if (primary_is_active(device)) // retains from before a reset still count
        CALL_CUDA(cuDevicePrimaryCtxReset, device);
    return refuse_opening(&opening);
}

static CUresult close_primary(enum function_id id, CUdevice device)
{
    LOCK(&mutexes.contexts);
    CUcontext context = NULL;
    if (primary_is_active(device) &&
        CALL_CUDA(cuDevicePrimaryCtxRetain, &context, device) == CUDA_SUCCESS)
        CALL_CUDA(cuDevicePrimaryCtxRelease, device); // the retain was only to learn the handle
    struct meter *meter = context ? gate_hold(context) : NULL;
    CUresult result = CALL_CUDA_TWIN(id, cuDevicePrimaryCtxRelease, device);
    bool closed = result == CUDA_SUCCESS && context && !primary_is_active(device);
    gate_release(meter, closed ? context : NULL);
    struct share *share;
    if (closed && share_of_device(device, &share) == CUDA_SUCCESS)
        note_closed(context, share);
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

// ---- Other contexts. The `bytes` of their record count cuCtxAttach's references. ----

static CUresult finish_creating(const struct opening *opening, CUresult result,
                                const CUcontext *context)
{
    bool fits = finish_opening(opening, result);
    if (result != CUDA_SUCCESS || !opening->share)
        return result;
    struct record record = {.kind = CONTEXT, .key = (uintptr_t)*context, .share = opening->share};
    if (fits && records_put(record, &(struct record){0}))
        return CUDA_SUCCESS;
    CALL_CUDA(cuCtxDestroy_v2, *context);
    return refuse_opening(opening);
}

#define CREATE(symbol, ...)                                                                        \
    LOCK(&mutexes.contexts);                                                                       \
    struct opening opening;                                                                        \
    TRY(begin_opening(&opening, device));                                                          \
    return finish_creating(&opening, CALL_CUDA(symbol, __VA_ARGS__), context)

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
    LOCK(&mutexes.contexts);
    struct record record;
    TRY(CALL_CUDA(cuCtxAttach, context, flags));
    if (records_find(CONTEXT, (uintptr_t)*context, &record)) {
        record.bytes++;
        records_put(record, &(struct record){0});
    }
    return CUDA_SUCCESS;
}

static CUresult close_context(enum function_id id, CUcontext context)
{
    LOCK(&mutexes.contexts);
    struct record record;
    struct meter *meter = context ? gate_hold(context) : NULL;
    CUresult result = CALL_CUDA_TWIN(id, cuCtxDestroy, context);
    // After a detach it may live on, which costs no more than a few events.
    gate_release(meter, result == CUDA_SUCCESS ? context : NULL);
    TRY(result);
    if (!records_take(CONTEXT, (uintptr_t)context, &record))
        return CUDA_SUCCESS;
    if (id == FN_cuCtxDetach && record.bytes-- > 0)
        records_put(record, &(struct record){0});
    else
        note_closed(context, record.share);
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

// Its memory is the primary context's, but it has events of its own.
CUresult cuGreenCtxDestroy(CUgreenCtx green)
{
    CUcontext context = NULL;
    CALL_CUDA(cuCtxFromGreenCtx, &context, green);
    struct meter *meter = context ? gate_hold(context) : NULL;
    CUresult result = CALL_CUDA(cuGreenCtxDestroy, green);
    gate_release(meter, result == CUDA_SUCCESS ? context : NULL);
    return result;
}
