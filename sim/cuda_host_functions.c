// Host functions and stream callbacks. The simulator has no thread that could run one later, so the
// call waits for the stream and for the function, which runs on a thread of its own.
#include "cuda_work.h"

struct host_function {
    CUhostFn function;         // either this
    CUstreamCallback callback; // or this
    void *data;
    CUstream stream;
};

static void *run(void *argument)
{
    const struct host_function *launched = argument;
    if (launched->callback)
        launched->callback(launched->stream, CUDA_SUCCESS, launched->data);
    else
        launched->function(launched->data);
    return NULL;
}

static CUresult launch(struct host_function launched, CUstream stream)
{
    pthread_t thread;
    TRY(usable_stream(&stream));
    CHECK_ARGUMENT(launched.function || launched.callback);
    TRY(check_not_capturing(stream));
    wait_for_marks(work_of_stream(stream));
    TRY(stream_at(&stream)); // the work may have faulted
    CHECK_OR_FAIL(pthread_create(&thread, NULL, run, &launched) == 0, OUT_OF_MEMORY);
    pthread_join(thread, NULL);
    return CUDA_SUCCESS;
}

DEFINE_WITH_PER_THREAD(cuLaunchHostFunc, _ptsz, (CUstream stream, CUhostFn function, void *data),
                       launch((struct host_function){.function = function, .data = data},
                              OR_DEFAULT(stream)))
DEFINE_WITH_PER_THREAD(cuStreamAddCallback, _ptsz,
                       (CUstream stream, CUstreamCallback callback, void *data, unsigned flags),
                       flags ? CUDA_ERROR_INVALID_VALUE
                             : launch((struct host_function){NULL, callback, data, stream},
                                      OR_DEFAULT(stream)))
