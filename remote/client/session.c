// The session with the worker, and its heartbeat. It is opened at the first call and lasts as long
// as the process. There is no reconnecting, because the process's GPU state on the worker is lost
// with the session.
#include <errno.h>
#include <signal.h>
#include <stdlib.h>

#include "client.h"
#include "log.h"

static struct session *_Atomic current;
static pthread_mutex_t connecting = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t prepared = PTHREAD_ONCE_INIT;

// A failure to connect is cached for this long, so that each call does not wait for a timeout of
// its own.
enum { RETRY_NS = 1000000000 };
static int connect_error;
static uint64_t connect_failed_at;

// The reason is written before any thread can see the loss, since an application may exit at its
// first failed call. Returns whether this call was the one that reported it.
static bool report_loss(struct session *session, const char *error)
{
    pthread_mutex_lock(&session->mutex);
    bool first = !session->lost;
    if (first) {
        LOG_ONCE("lost the connection to the worker at %s: %s", session->endpoint.name, error);
        session->lost = true;
        pthread_cond_broadcast(&session->delivered);
    }
    pthread_mutex_unlock(&session->mutex);
    return first;
}

int session_fail(struct session *session, const char *error)
{
    if (!report_loss(session, error))
        return library.lost;
    shutdown(session->heartbeat.fd, SHUT_RDWR);
    for (unsigned i = 0; i < MAX_CONNS; i++)
        if (session->conns[i])
            shutdown(session->conns[i]->channel.fd, SHUT_RDWR);
    return library.lost;
}

// Echoes the worker's heartbeats. A timeout here fails the session, which is what bounds every
// other wait.
static void *run_heartbeat(void *argument)
{
    struct session *session = argument;
    char beat;
    do
        errno = 0;
    while (channel_read(&session->heartbeat, &beat, 1) &&
           channel_write(&session->heartbeat, &beat, 1) && channel_flush(&session->heartbeat));
    session_fail(session, errno == EAGAIN ? "heartbeat timeout" : "the connection was closed");
    return NULL;
}

bool start_thread(void *(*run)(void *), void *argument)
{
    sigset_t all;
    sigset_t before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(&thread, NULL, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

// A forked child closes the connections, or the worker would not notice the parent's exit. It may
// open a session of its own.
static void reset_after_fork(void)
{
    struct session *session = atomic_exchange(&current, NULL);
    connecting = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    conns_reset_after_fork();
    if (!session)
        return;
    close(session->heartbeat.fd);
    for (unsigned i = 0; i < MAX_CONNS; i++)
        if (session->conns[i])
            close(session->conns[i]->channel.fd);
}

static void prepare(void)
{
    conns_init();
    pthread_atfork(NULL, NULL, reset_after_fork);
}

static int open_session(void)
{
    struct session *session = calloc(1, sizeof *session);
    if (!session)
        return library.out_of_memory;
    int result = endpoint_from_environment(&session->endpoint);
    if (!result)
        result = dial(&session->endpoint, library.role, 0, &session->heartbeat);
    if (result) {
        free(session);
        return result;
    }
    session->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    session->delivered = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    sem_init(&session->wake_sender, 0, 0);
    if (!start_thread(run_heartbeat, session) || !start_thread(run_sender, session))
        session_fail(session, "this process cannot start a thread");
    log_debug("connected to the worker at %s", session->endpoint.name);
    current = session;
    return 0;
}

int session_get(struct session **session)
{
    if (!current) {
        pthread_once(&prepared, prepare);
        pthread_mutex_lock(&connecting);
        if (!current && (!connect_error || now_ns() - connect_failed_at > RETRY_NS)) {
            connect_error = open_session();
            connect_failed_at = now_ns();
        }
        int result = connect_error;
        pthread_mutex_unlock(&connecting);
        TRY(result);
    }
    *session = current;
    return (*session)->lost ? library.lost : 0;
}

bool worker_has(enum call_id id)
{
    struct session *session;
    return session_get(&session) == 0 && revision_of(id) <= session->endpoint.revision;
}
