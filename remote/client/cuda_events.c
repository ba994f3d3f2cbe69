// Creating events. PyTorch creates one each time that a stream waits for another, so they come from
// the worker in batches.
#include "cuda.h"

enum { MAX_BATCHES = 16 };

static struct batch {
    CUcontext context;
    uint64_t destroyed; // the value of `contexts_destroyed` when it was fetched
    unsigned flags, count;
    handle events[MAX_EVENT_BATCH];
} batches[MAX_BATCHES];

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void reset_after_fork(void)
{
    mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    memset(batches, 0, sizeof batches);
}

__attribute__((constructor)) static void prepare(void)
{
    pthread_atfork(NULL, NULL, reset_after_fork);
}

// Returns the batch that has such events, or else a free one, or else NULL.
static struct batch *batch_for(CUcontext context, unsigned flags)
{
    struct batch *unused = NULL;
    for (struct batch *batch = batches; batch < batches + MAX_BATCHES; batch++) {
        if (batch->destroyed != contexts_destroyed)
            batch->count = 0;
        if (!batch->count)
            unused = batch;
        else if (batch->context == context && batch->flags == flags)
            return batch;
    }
    return unused;
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    CUcontext context;
    CHECK_ARGUMENT(event);
    TRY(cuCtxGetCurrent(&context));
    SCOPED_MUTEX(&mutex);
    struct batch *batch = batch_for(context, flags);
    if (!batch || flags & CU_EVENT_INTERPROCESS || !worker_has(CALL_create_events))
        return ask_cuEventCreate((void **)event, flags);
    if (!batch->count) {
        struct batch fetched = {context, contexts_destroyed, flags, MAX_EVENT_BATCH, {0}};
        TRY(ask_create_events(flags, &fetched.count, fetched.events));
        CHECK_OR_FAIL(fetched.count && fetched.count <= MAX_EVENT_BATCH, UNKNOWN);
        *batch = fetched;
    }
    *event = (CUevent)batch->events[--batch->count];
    return CUDA_SUCCESS;
}
