// The places of the client's host functions in their streams. A hold waits for the stream's earlier
// work, and then keeps its connection from going on until the client has run the function. Other
// connections wait for it as they do for any call. Holds take effect in the order of their tickets.
#include "session.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static uint64_t reached, released; // tickets
static int reached_status;

static int finish_earlier_work(handle id)
{
    CUstream stream;
    TRY(stream_of(id, &stream));
    SCOPED_RELAXED_CAPTURE;
    return DRIVER_CALL(cuStreamSynchronize, stream);
}

int serve_hold_stream(handle stream, uint64_t ticket)
{
    CHECK_ARGUMENT(ticket);
    int status = finish_earlier_work(stream);
    SCOPED_MUTEX(&mutex);
    while (released < ticket - 1)
        pthread_cond_wait(&changed, &mutex);
    reached = max_u64(reached, ticket);
    reached_status = status;
    pthread_cond_broadcast(&changed);
    while (released < ticket)
        pthread_cond_wait(&changed, &mutex);
    return status;
}

int serve_await_hold(uint64_t ticket)
{
    SCOPED_MUTEX(&mutex);
    while (max_u64(reached, released) < ticket)
        pthread_cond_wait(&changed, &mutex);
    return reached_status;
}

int serve_release_hold(uint64_t ticket)
{
    SCOPED_MUTEX(&mutex);
    released = max_u64(released, ticket);
    pthread_cond_broadcast(&changed);
    return CUDA_SUCCESS;
}
