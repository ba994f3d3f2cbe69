// Host functions and stream callbacks, which run here, one at a time, on a thread of the library.
// The launch puts a hold in the stream's place on the worker. The thread waits until the work
// before that hold has finished, runs the function, and releases the work after it.
#include <stdlib.h>

#include "cuda.h"

struct host_function {
    CUhostFn function;         // either this
    CUstreamCallback callback; // or this
    void *data;
    CUstream stream;
    struct host_function *next;
};

// Guards the queue. Tickets count from 1, in the order of the queue.
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct host_function *first, **last = &first;
static _Atomic uint64_t launched, finished;

// Makes the holds reach the worker in the order of their tickets.
static pthread_mutex_t launching = PTHREAD_MUTEX_INITIALIZER;
static bool has_thread;

static void reset_after_fork(void)
{
    mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    launching = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    first = NULL;
    last = &first;
    launched = 0;
    finished = 0;
    has_thread = false;
}

__attribute__((constructor)) static void prepare(void)
{
    pthread_atfork(NULL, NULL, reset_after_fork);
}

static struct host_function *take_next(void)
{
    SCOPED_MUTEX(&mutex);
    while (!first)
        pthread_cond_wait(&changed, &mutex);
    struct host_function *next = first;
    first = next->next;
    if (!first)
        last = &first;
    return next;
}

// As with a local driver, a callback hears of an error, and a host function is skipped.
static void *run_host_functions(void *unused)
{
    for (uint64_t ticket = 1;; ticket++) {
        SCOPED_FREE struct host_function *next = take_next();
        int status = ask_await_hold(ticket);
        if (next->callback)
            next->callback(next->stream, status, next->data);
        else if (!status)
            next->function(next->data);
        struct session *session;
        if (ask_release_hold(ticket) && session_get(&session) == 0) // or the stream would hang
            session_fail(session, "the thread for host functions has no connection");
        SCOPED_MUTEX(&mutex);
        finished = ticket;
        pthread_cond_broadcast(&changed);
    }
    return unused;
}

static void enqueue(struct host_function *queued)
{
    SCOPED_MUTEX(&mutex);
    *last = queued;
    last = &queued->next;
    launched++;
    pthread_cond_broadcast(&changed);
}

static int launch(struct host_function wanted, CUstream stream)
{
    int capture_status = CU_STREAM_CAPTURE_STATUS_NONE;
    CHECK_ARGUMENT(wanted.function || wanted.callback);
    if (may_be_capturing())
        TRY(ask_cuStreamIsCapturing(stream, &capture_status));
    if (capture_status != CU_STREAM_CAPTURE_STATUS_NONE)
        return UNSUPPORTED("a host function in a graph");
    SCOPED_FREE struct host_function *queued = malloc(sizeof *queued);
    SCOPED_MUTEX(&launching);
    has_thread = has_thread || start_thread(run_host_functions, NULL);
    CHECK_OR_FAIL(queued && has_thread, OUT_OF_MEMORY);
    TRY(ask_hold_stream((handle)stream, launched + 1));
    *queued = wanted;
    enqueue(queued);
    queued = NULL;
    return CUDA_SUCCESS;
}

EXPORT_WITH_PER_THREAD(cuLaunchHostFunc, _ptsz, (CUstream stream, CUhostFn function, void *data),
                       launch((struct host_function){.function = function, .data = data},
                              OR_DEFAULT(stream)))
EXPORT_WITH_PER_THREAD(cuStreamAddCallback, _ptsz,
                       (CUstream stream, CUstreamCallback callback, void *data, unsigned flags),
                       flags ? CUDA_ERROR_INVALID_VALUE
                             : launch((struct host_function){NULL, callback, data, stream, NULL},
                                      OR_DEFAULT(stream)))

// A copy reads host memory when it is called, so it must not overtake a function that may write
// there. If the worker is lost, the queue drains at once.
void host_functions_await(void)
{
    uint64_t wanted = launched;
    if (finished >= wanted)
        return;
    SCOPED_MUTEX(&mutex);
    while (finished < wanted)
        pthread_cond_wait(&changed, &mutex);
}
