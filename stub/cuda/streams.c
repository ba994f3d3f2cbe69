// Hooks for the calls that wait for a stream's work or end it. Its open batch is sealed before
// them, and what has finished is charged after them.
#include "admit.h"
#include "capture.h"
#include "core/gate.h"
#include "pools.h"
#include "stream_owners.h"

// The body of a synchronization hook. A pool may release memory at any synchronization.
#define SYNCHRONIZE(stream, ...)                                                                   \
    gate_seal(stream);                                                                             \
    TRY(CALL_CUDA(__VA_ARGS__));                                                                   \
    gate_settle(AFTER_WAIT);                                                                       \
    pools_credit_released();                                                                       \
    return CUDA_SUCCESS

CUresult cuCtxSynchronize(void)
{
    SYNCHRONIZE(NULL, cuCtxSynchronize);
}

CUresult cuCtxSynchronize_v2(CUcontext context)
{
    SYNCHRONIZE(NULL, cuCtxSynchronize_v2, context);
}

CUresult cuStreamSynchronize(CUstream stream)
{
    SYNCHRONIZE(stream_or_legacy(stream), cuStreamSynchronize, stream);
}

CUresult cuStreamSynchronize_ptsz(CUstream stream)
{
    SYNCHRONIZE(stream_or_per_thread(stream), cuStreamSynchronize_ptsz, stream);
}

CUresult cuEventSynchronize(CUevent event)
{
    SYNCHRONIZE(NULL, cuEventSynchronize, event);
}

// Some applications poll for the end of their work.
#define QUERY_HOOK(symbol, type)                                                                   \
    CUresult symbol(type handle)                                                                   \
    {                                                                                              \
        TRY(CALL_CUDA(symbol, handle));                                                            \
        gate_settle(AFTER_QUERY);                                                                  \
        return CUDA_SUCCESS;                                                                       \
    }

QUERY_HOOK(cuStreamQuery, CUstream)
QUERY_HOOK(cuStreamQuery_ptsz, CUstream)
QUERY_HOOK(cuEventQuery, CUevent)

static CUresult destroy(enum function_id id, CUstream stream)
{
    gate_seal(stream_or_legacy(stream));
    stream_owners_forget(stream);
    struct record capture = capture_take_record(stream);
    return finish_free(CALL_CUDA_BY_ID(id, cuStreamDestroy_v2, stream), &capture);
}

CUresult cuStreamDestroy(CUstream stream)
{
    return destroy(FN_cuStreamDestroy, stream);
}

CUresult cuStreamDestroy_v2(CUstream stream)
{
    return destroy(FN_cuStreamDestroy_v2, stream);
}

// Waiting for an event is also how a stream joins a capture.
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    gate_seal(stream_or_legacy(stream));
    return CALL_CUDA(cuStreamWaitEvent, stream, event, flags);
}

CUresult cuStreamWaitEvent_ptsz(CUstream stream, CUevent event, unsigned flags)
{
    gate_seal(stream_or_per_thread(stream));
    return CALL_CUDA(cuStreamWaitEvent_ptsz, stream, event, flags);
}
