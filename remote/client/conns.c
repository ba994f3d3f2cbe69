// The pool of call connections. Each thread has its own, which avoids head-of-line blocking.
// One-way calls are batched in its buffer until a call needs a reply, the buffer fills, or the
// sender thread's next tick.
#include <stdlib.h>

#include "client.h"
#include "log.h"

enum { TICK_NS = 100000, IDLE_TICKS = 20 };

static _Thread_local struct conn *own;
static pthread_key_t exit_key;

// The connection stays open, and returns to the pool for the next new thread.
static void release_on_thread_exit(void *conn)
{
    if (conn != own)
        return;
    ask_restart();
    own = NULL;
    context_switches++;
    ((struct conn *)conn)->in_use = false;
}

void conns_init(void)
{
    pthread_key_create(&exit_key, release_on_thread_exit);
}

void conns_reset_after_fork(void)
{
    own = NULL;
    context_switches++;
}

static int open_conn(struct session *session)
{
    unsigned index = session->conn_count;
    while (index < MAX_CONNS &&
           !atomic_compare_exchange_weak(&session->conn_count, &index, index + 1))
        continue;
    if (index == MAX_CONNS) {
        LOG_ONCE("at most %d threads at a time can use a remote GPU", MAX_CONNS);
        return library.out_of_memory;
    }
    struct conn *conn = calloc(1, sizeof *conn);
    int result =
        conn ? dial(&session->endpoint, ROLE_CALLS, index, &conn->channel) : library.out_of_memory;
    if (result) {
        free(conn);
        return result;
    }
    conn->session = session;
    conn->index = index;
    conn->in_use = true;
    conn->write_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    own = conn;
    session->conns[index] = conn;
    return 0;
}

int conn_get(struct conn **conn)
{
    if (!own) {
        struct session *session;
        TRY(session_get(&session));
        for (unsigned i = 0; !own && i < session->conn_count; i++)
            if (session->conns[i] && !atomic_exchange(&session->conns[i]->in_use, true))
                own = session->conns[i];
        if (!own)
            TRY(open_conn(session));
        pthread_setspecific(exit_key, own);
    }
    *conn = own;
    return own->session->lost ? library.lost : 0;
}

// Never blocks. The sender thread retries whatever is left.
static void try_to_send(struct conn *conn)
{
    if (!conn->unsent || pthread_mutex_trylock(&conn->write_lock) != 0)
        return;
    if (!channel_try_flush(&conn->channel))
        session_fail(conn->session, "the connection was closed");
    conn->unsent = conn->channel.pending > 0;
    pthread_mutex_unlock(&conn->write_lock);
}

static uint64_t last_in_scope(const struct conn *conn, struct order_scope scope)
{
    uint64_t last = scope.global ? conn->issued : conn->last_global;
    for (uint64_t left = scope.classes; left; left &= left - 1)
        last = max_u64(last, conn->last_on[__builtin_ctzll(left)]);
    return last;
}

static void publish(_Atomic uint64_t *count, uint64_t value)
{
    atomic_store_explicit(count, value, memory_order_release);
}

bool conn_order_after_others(struct conn *conn, struct order_scope scope, bool urgent)
{
    struct session *session = conn->session;
    for (unsigned i = 0; i < session->conn_count; i++) {
        struct conn *other = session->conns[i];
        uint64_t last = other && other != conn ? last_in_scope(other, scope) : 0;
        if (last <= conn->awaited[i])
            continue;
        conn->awaited[i] = last;
        if (write_request(conn, CALL_after, (uint64_t[]){i, last}))
            return false;
        conn_note_issued(conn, (struct order_scope){0});
        if (urgent)
            try_to_send(other);
    }
    return true;
}

void conn_note_issued(struct conn *conn, struct order_scope scope)
{
    struct session *session = conn->session;
    uint64_t count = conn->issued + 1;
    publish(&conn->issued, count);
    if (scope.global)
        publish(&conn->last_global, count);
    for (uint64_t left = scope.classes; left; left &= left - 1)
        publish(&conn->last_on[__builtin_ctzll(left)], count);
    if (!conn->unsent)
        conn->unsent = true;
    if (session->sender_awake || atomic_exchange(&session->sender_awake, true))
        return;
    // After an idle period the GPU may be idle too, so the first call is sent at once. An error is
    // ignored here, since the next use of the connection fails too.
    channel_try_flush(&conn->channel);
    sem_post(&session->wake_sender);
}

static bool send_batches(struct session *session)
{
    bool any = false;
    for (unsigned i = 0; i < session->conn_count; i++) {
        struct conn *conn = session->conns[i];
        if (conn && conn->unsent) {
            any = true;
            try_to_send(conn);
        }
    }
    return any;
}

// The sender keeps polling for a while after the last batch, because waking it costs the caller a
// system call.
void *run_sender(void *argument)
{
    struct session *session = argument;
    while (!session->lost) {
        if (!send_batches(session) || atomic_exchange(&session->sender_awake, true))
            sem_wait(&session->wake_sender);
        for (int idle = 0; idle < IDLE_TICKS && !session->lost;) {
            nanosleep(&(struct timespec){0, TICK_NS}, NULL);
            idle = send_batches(session) ? 0 : idle + 1;
        }
        session->sender_awake = false;
    }
    return NULL;
}
