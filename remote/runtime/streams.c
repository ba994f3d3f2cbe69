// Streams, events and host functions, which are the driver's own.
#include "abi/cuda_launches.h"
#include "runtime.h"

API(cudaStreamCreate, (CUstream * stream), IN_CONTEXT(cuStreamCreate(stream, 0)))
API(cudaStreamCreateWithFlags, (CUstream * stream, unsigned flags),
    IN_CONTEXT(cuStreamCreate(stream, flags)))
API(cudaStreamCreateWithPriority, (CUstream * stream, unsigned flags, int priority),
    IN_CONTEXT(cuStreamCreateWithPriority(stream, flags, priority)))
API(cudaStreamDestroy, (CUstream stream), IN_CONTEXT(cuStreamDestroy_v2(stream)))
STREAM_API(cudaStreamGetFlags, _ptsz, (CUstream stream, unsigned *flags),
           IN_CONTEXT(cuStreamGetFlags(OR_DEFAULT(stream), flags)))
STREAM_API(cudaStreamGetPriority, _ptsz, (CUstream stream, int *priority),
           IN_CONTEXT(cuStreamGetPriority(OR_DEFAULT(stream), priority)))
STREAM_API(cudaStreamQuery, _ptsz, (CUstream stream), IN_CONTEXT(cuStreamQuery(OR_DEFAULT(stream))))
STREAM_API(cudaStreamSynchronize, _ptsz, (CUstream stream),
           IN_CONTEXT(cuStreamSynchronize(OR_DEFAULT(stream))))
STREAM_API(cudaStreamWaitEvent, _ptsz, (CUstream stream, CUevent event, unsigned flags),
           IN_DESTRUCTOR(cuStreamWaitEvent(OR_DEFAULT(stream), event, flags)))

STREAM_API(cudaLaunchHostFunc, _ptsz, (CUstream stream, CUhostFn function, void *data),
           IN_CONTEXT(cuLaunchHostFunc(OR_DEFAULT(stream), function, data)))
STREAM_API(cudaStreamAddCallback, _ptsz,
           (CUstream stream, CUstreamCallback callback, void *data, unsigned flags),
           IN_CONTEXT(cuStreamAddCallback(OR_DEFAULT(stream), callback, data, flags)))

static cudaError_t create_event(CUevent *event, unsigned flags)
{
    REQUIRE(event, InvalidValue);
    *event = NULL;
    return cuEventCreate(event, flags);
}

API(cudaEventCreate, (CUevent * event), IN_DESTRUCTOR(create_event(event, 0)))
API(cudaEventCreateWithFlags, (CUevent * event, unsigned flags),
    IN_DESTRUCTOR(create_event(event, flags)))
API(cudaEventDestroy, (CUevent event), IN_DESTRUCTOR(cuEventDestroy_v2(event)))
STREAM_API(cudaEventRecord, _ptsz, (CUevent event, CUstream stream),
           IN_DESTRUCTOR(cuEventRecord(event, OR_DEFAULT(stream))))
STREAM_API(cudaEventRecordWithFlags, _ptsz, (CUevent event, CUstream stream, unsigned flags),
           IN_DESTRUCTOR(cuEventRecordWithFlags(event, OR_DEFAULT(stream), flags)))

// A thread that only polls or waits for events must not get a context on the first device for that.
API(cudaEventQuery, (CUevent event), INITIALIZED(cuEventQuery(event)))
API(cudaEventSynchronize, (CUevent event), INITIALIZED(cuEventSynchronize(event)))

API(cudaEventElapsedTime, (float *milliseconds, CUevent start, CUevent end),
    IN_CONTEXT(cuEventElapsedTime(milliseconds, start, end)))
#if LIBRARY_MAJOR == 12
API(cudaEventElapsedTime_v2, (float *milliseconds, CUevent start, CUevent end),
    IN_CONTEXT(cuEventElapsedTime(milliseconds, start, end)))
#endif
