// The code that the two remote client libraries share. Each links its own copy, and so has its own
// connections and its own process on the worker.
#pragma once

#include <netdb.h>
#include <semaphore.h>

#include "../ask.h"
#include "../channel.h"

// ---- What differs between the libraries: cuda_exports.c and nvml_exports.c ----

extern const struct library {
    enum role role;
    int invalid, out_of_memory, lost, forbidden, version_mismatch; // error codes
    // Translates a region of a pinned block to this process's addresses. Fails if it is out of
    // bounds.
    bool (*locate)(struct region *region);
} library;

// ---- Connecting to the worker: dial.c and tls.c ----

struct endpoint {
    char name[300]; // as the user wrote it
    char host[256], port[8];
    bool secure;
    void *tls; // the SSL_CTX, once loaded
    struct hello hello;
    // The address that answered first. Every later connection uses it, so as to reach the same
    // worker.
    struct sockaddr_storage address;
    socklen_t address_bytes;
    uint32_t timeout_ms;
    unsigned revision; // of the worker's table of calls
};

// On failure these log the reason, and return one of the library's error codes.
int endpoint_from_environment(struct endpoint *endpoint);
int dial(struct endpoint *endpoint, enum role role, unsigned conn, struct channel *channel);

// These return NULL on success, or an error message.
const char *tls_prepare(struct endpoint *endpoint);
const char *tls_start(const struct endpoint *endpoint, struct channel *channel);
void tls_end(struct channel *channel);

// ---- The session with the worker: session.c ----

enum { CACHE_BUCKETS = 1 << 10, METADATA_PAGE = 1 << 10, OBJECT_CLASSES = 64 };

// A call connection, which one thread at a time owns. The counters are sequence numbers of its
// one-way calls.
struct conn {
    struct session *session;
    unsigned index;
    atomic_bool in_use;
    pthread_mutex_t write_lock; // not held while the owner waits for a reply
    atomic_bool unsent;
    _Atomic uint64_t issued;
    _Atomic uint64_t last_global;             // the last call that may affect any stream
    _Atomic uint64_t last_on[OBJECT_CLASSES]; // the last call on each class of handle

    uint64_t awaited[MAX_CONNS]; // how far this one has waited for each other connection
    struct channel channel;
};

// The process's session with the worker. A forked child abandons all of it.
struct session {
    struct endpoint endpoint;
    struct channel heartbeat;
    atomic_bool lost;
    pthread_mutex_t mutex; // for `delivered`, and for writes to `lost` and the metadata
    struct conn *_Atomic conns[MAX_CONNS];
    _Atomic unsigned conn_count; // at least one more than the highest index

    sem_t wake_sender;
    atomic_bool sender_awake;

    pthread_cond_t delivered;
    _Atomic uint64_t deliveries;        // how many have arrived; they do so in order
    _Atomic uint64_t expected, settled; // deliveries requested, and those known to be complete

    struct cached_reply *_Atomic reply_cache[CACHE_BUCKETS];
    _Atomic size_t reply_cache_size;
    atomic_bool reply_cache_disabled;
    struct handle_metadata *_Atomic *_Atomic metadata_pages[MAX_HANDLES / METADATA_PAGE];
};

// Returns the session, connecting on the first call. It fails forever once any connection is lost.
int session_get(struct session **session);

// Reports whether there is a worker, and it is new enough to have a call.
bool worker_has(enum call_id id);

// Starts a thread that blocks all signals, which belong to the application.
bool start_thread(void *(*run)(void *), void *argument);

// Shuts down every connection, which wakes any thread that is blocked on one. Returns the library's
// error code for a lost worker.
int session_fail(struct session *session, const char *error);

// ---- Call connections: conns.c ----

int conn_get(struct conn **conn);
void conns_init(void);
void conns_reset_after_fork(void);

// The part of other threads' work that a call may depend on: a bitmask of handle classes, or
// everything.
struct order_scope {
    uint64_t classes;
    bool global;
};

// The caller holds `write_lock` for these. The first orders the connection's next call after the
// calls that other threads have issued in its scope. The second counts a one-way call that has been
// written.
bool conn_order_after_others(struct conn *conn, struct order_scope scope, bool urgent);
void conn_note_issued(struct conn *conn, struct order_scope scope);

// The main function of the thread that flushes batched calls.
void *run_sender(void *session);

// ---- Calls: forward.c ----

// A region of this process's memory.
struct bulk {
    struct region rows;
};

static inline struct bulk flat_bulk(const void *data, size_t bytes)
{
    return (struct bulk){{{.address = (uintptr_t)data}, {bytes, 1, 1}}};
}

// Writes a request's header and body. The caller holds `write_lock`. Returns an error code.
int write_request(struct conn *conn, enum call_id id, const uint64_t *arguments);

// Counts the calls by which this thread may have changed its current context.
extern _Thread_local uint64_t context_switches;

// ---- Caches: cache.c ----

// The cached reply to a CACHED call, keyed by the encoded request. Entries are never evicted.
struct cached_reply {
    struct cached_reply *next;
    size_t key_bytes, bytes;
    char data[]; // the request, and then the reply's body
};

const struct cached_reply *reply_cache_find(struct session *session, const void *key, size_t bytes);
const struct cached_reply *reply_cache_add(struct session *session, const void *key,
                                           size_t key_bytes, const void *body, size_t bytes);

// Cached data about a handle, such as a kernel's parameter layout. It is freed once the handle has
// been destroyed and its index reused.
struct handle_metadata {
    handle id;
    size_t count;
    _Alignas(8) char data[];
};

struct handle_metadata *metadata_find(struct session *session, handle id);

// Returns the stored metadata, which another thread may have added first, or NULL if memory runs
// out.
struct handle_metadata *metadata_add(struct session *session, handle id, const void *data,
                                     size_t count, size_t each);
