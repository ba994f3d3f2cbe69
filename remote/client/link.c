// The link is made at the first call and lasts as long as the process. It is never made again: what
// the program held on the worker went with it.
#include <errno.h>
#include <signal.h>
#include <stdlib.h>

#include "client.h"
#include "log.h"

static struct link *_Atomic current;
static pthread_mutex_t connecting = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t prepared = PTHREAD_ONCE_INIT;

// A failure to connect stands for a while, so that a program's many calls do not each wait anew.
enum { RETRY_NS = 1000000000 };
static int refusal;
static uint64_t refused_at;

// The reason is written before any thread can see the loss, since a program may exit at its first
// failed call. Returns whether this call was the one that reported it.
static bool report_loss(struct link *link, const char *why)
{
    pthread_mutex_lock(&link->mutex);
    bool first = !link->lost;
    if (first) {
        LOG_ONCE("lost the worker at %s: %s", link->endpoint.name, why);
        link->lost = true;
        pthread_cond_broadcast(&link->landed);
    }
    pthread_mutex_unlock(&link->mutex);
    return first;
}

int link_lose(struct link *link, const char *why)
{
    if (!report_loss(link, why))
        return library.lost;
    shutdown(link->pulse.fd, SHUT_RDWR);
    for (unsigned i = 0; i < MAX_LANES; i++)
        if (link->lanes[i])
            shutdown(link->lanes[i]->channel.fd, SHUT_RDWR);
    return library.lost;
}

// Echoes each of the worker's beats. A read that times out is what bounds every other wait.
static void *run_pulse(void *argument)
{
    struct link *link = argument;
    char beat;
    do
        errno = 0;
    while (channel_read(&link->pulse, &beat, 1) && channel_write(&link->pulse, &beat, 1) &&
           channel_flush(&link->pulse));
    link_lose(link, errno == EAGAIN ? "it has gone silent" : "the connection was closed");
    return NULL;
}

// Our threads take none of the program's signals.
static bool start_thread(void *(*run)(void *), struct link *link)
{
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(&thread, NULL, run, link) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

// A child that kept the connections open would hide its parent's end from the worker. It may make a
// link of its own.
static void leave_parent(void)
{
    struct link *link = atomic_exchange(&current, NULL);
    connecting = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    lanes_forget();
    if (!link)
        return;
    close(link->pulse.fd);
    for (unsigned i = 0; i < MAX_LANES; i++)
        if (link->lanes[i])
            close(link->lanes[i]->channel.fd);
}

static void prepare(void)
{
    lanes_prepare();
    pthread_atfork(NULL, NULL, leave_parent);
}

static int make_link(void)
{
    struct link *link = calloc(1, sizeof *link);
    if (!link)
        return library.exhausted;
    int result = endpoint_from_environment(&link->endpoint);
    if (result || (result = dial(&link->endpoint, library.role, 0, &link->pulse))) {
        free(link);
        return result;
    }
    link->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    link->landed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    sem_init(&link->wake_sender, 0, 0);
    if (!start_thread(run_pulse, link) || !start_thread(run_sender, link))
        link_lose(link, "this process cannot start a thread");
    log_debug("connected to the worker at %s", link->endpoint.name);
    current = link;
    return 0;
}

int link_get(struct link **link)
{
    if (!current) {
        pthread_once(&prepared, prepare);
        pthread_mutex_lock(&connecting);
        if (!current && (!refusal || now_ns() - refused_at > RETRY_NS)) {
            refusal = make_link();
            refused_at = now_ns();
        }
        int result = refusal;
        pthread_mutex_unlock(&connecting);
        TRY(result);
    }
    return (*link = current)->lost ? library.lost : 0;
}
