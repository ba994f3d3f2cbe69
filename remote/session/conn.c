// Runs a thread for each call connection, and orders calls between connections.
#include "session.h"

struct conn conns[MAX_CONNS];
_Thread_local struct conn *this_conn;

// Guards the condition variable, and each connection's unclaimed error.
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t advanced = PTHREAD_COND_INITIALIZER;

static void start_thread(struct conn *conn);

// A client closes a connection only when it exits, so this process exits too. The driver then frees
// its resources.
static void *run_conn(void *conn)
{
    this_conn = conn;
    this_conn->restarting = false;
    while (!this_conn->restarting) {
        enum exit_status exit_status;
        if (!serve_request(conn, &exit_status))
            _exit((int)exit_status);
    }
    start_thread(conn);
    return NULL;
}

static void start_thread(struct conn *conn)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, run_conn, conn) != 0)
        _exit(EXIT_NO_THREAD);
    pthread_detach(thread);
}

bool conn_open(unsigned index, int fd, struct tls_layer tls_layer)
{
    if (index >= MAX_CONNS || conns[index].channel.fd)
        return false;
    conns[index].channel.fd = fd;
    conns[index].channel.tls_layer = tls_layer;
    start_thread(&conns[index]);
    return true;
}

// The connection has passed to a new client thread. A fresh thread serves it, so that it starts
// with no context, and with its own default stream and capture mode.
int serve_restart(void)
{
    this_conn->restarting = true;
    this_conn->deferred_error.result = CUDA_SUCCESS;
    return CUDA_SUCCESS;
}

static void defer_error(struct conn *conn, struct failure failure)
{
    if (!conn->deferred_error.result)
        conn->deferred_error = failure;
    if (!conn->unclaimed_error.result) {
        conn->unclaimed_error = failure;
        conn->unclaimed_at = conn->done + 1;
    }
}

void conn_advance(struct conn *conn, enum call_id call, int result)
{
    if (result) {
        SCOPED_MUTEX(&mutex);
        defer_error(conn, (struct failure){result, call});
    }
    conn->done++;
    if (conn->waiters) {
        SCOPED_MUTEX(&mutex);
        pthread_cond_broadcast(&advanced);
    }
}

struct failure conn_take_failure(struct conn *conn)
{
    struct failure failure = conn->deferred_error;
    if (failure.result) {
        SCOPED_MUTEX(&mutex);
        conn->deferred_error.result = CUDA_SUCCESS;
        conn->unclaimed_error.result = CUDA_SUCCESS;
    }
    return failure;
}

// Waits until another connection has finished `count` one-way calls.
int serve_after(uint64_t index, uint64_t count)
{
    CHECK_ARGUMENT(index < MAX_CONNS && &conns[index] != this_conn);
    struct conn *other = &conns[index];
    SCOPED_MUTEX(&mutex);
    other->waiters++;
    while (other->done < count)
        pthread_cond_wait(&advanced, &mutex);
    other->waiters--;
    if (other->unclaimed_error.result && other->unclaimed_at <= count) {
        defer_error(this_conn, other->unclaimed_error);
        other->unclaimed_error.result = CUDA_SUCCESS;
    }
    return CUDA_SUCCESS;
}
