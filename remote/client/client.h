// What the two remote libraries share. Each has a copy of its own, and so its own connections and
// its own process on the worker.
#pragma once

#include <netdb.h>
#include <semaphore.h>

#include "../channel.h"
#include "../scope.h"
#include "../table.h"

#define EXPORT __attribute__((visibility("default")))

// ---- What differs between the libraries: cuda_exports.c and nvml_exports.c ----

extern const struct library {
    enum role role;
    int invalid, out_of_memory, lost, forbidden, version_mismatch; // error codes
    // Turns a region of a pinned block into one of this process's addresses, if it lies within.
    bool (*locate)(struct region *region);
} library;

// ---- Reaching the worker: dial.c and tls.c ----

struct endpoint {
    char name[300]; // as the user wrote it
    char host[256], port[8];
    bool secure;
    void *tls; // its settings, once loaded
    struct hello hello;
    struct sockaddr_storage address; // that answered first; lanes must reach the same worker
    socklen_t address_bytes;
    uint32_t timeout_ms;
};

// Each of these says in a line why it fails, and returns one of the library's errors.
int endpoint_from_environment(struct endpoint *endpoint);
int dial(struct endpoint *endpoint, enum role role, unsigned conn, struct channel *channel);

// These give NULL, or else why they failed.
const char *tls_prepare(struct endpoint *endpoint);
const char *tls_start(const struct endpoint *endpoint, struct channel *channel);
void tls_end(struct channel *channel);

// ---- The link with the worker: session.c ----

enum { CACHE_BUCKETS = 1 << 10, METADATA_PAGE = 1 << 10, OBJECT_CLASSES = 64 };

// A connection that one thread at a time has to itself. Counts are of one-way calls.
struct conn {
    struct session *session;
    unsigned index;
    atomic_bool in_use;
    pthread_mutex_t write_lock; // is not held while the owner waits for a reply
    atomic_bool unsent;
    _Atomic uint64_t issued;
    _Atomic uint64_t last_global; // the last call that may bear on any stream
    _Atomic uint64_t last_on[OBJECT_CLASSES];
    uint64_t awaited[MAX_CONNS]; // of each other lane, by this one
    struct channel channel;
};

// All that a forked child must leave behind.
struct session {
    struct endpoint endpoint;
    struct channel heartbeat;
    atomic_bool lost;
    pthread_mutex_t mutex; // for `delivered`, and for changes to `lost` and `metadata_pages`
    struct conn *_Atomic conns[MAX_CONNS];
    _Atomic unsigned conn_count; // at least one more than the highest index

    sem_t wake_sender;
    atomic_bool sender_awake;

    pthread_cond_t delivered;
    _Atomic uint64_t deliveries;        // that have landed, which they do in order
    _Atomic uint64_t expected, settled; // how many were asked for, and how many are surely over

    struct cached_reply *_Atomic reply_cache[CACHE_BUCKETS];
    _Atomic size_t reply_cache_size;
    atomic_bool reply_cache_disabled;
    struct handle_metadata *_Atomic *_Atomic metadata_pages[MAX_HANDLES / METADATA_PAGE];
};

// Connects at the first call. Fails from the moment that a connection is lost.
int session_get(struct session **session);

// Ends every connection, which wakes whoever waits on one. Returns the library's error for it.
int session_fail(struct session *session, const char *error);

// ---- Lanes: conns.c ----

int conn_get(struct conn **conn);
void conns_init(void);
void conns_reset_after_fork(void);

// What of other threads' work a call may depend on: a set of classes of objects, or anything.
struct order_scope {
    uint64_t classes;
    bool global;
};

// The caller holds `write_lock` for these. The first orders the lane's next call after what other
// threads have issued within its reach, and the second counts a one-way call that has been written.
bool conn_order_after_others(struct conn *conn, struct order_scope scope, bool urgent);
void conn_note_issued(struct conn *conn, struct order_scope scope);

// The body of the thread that sends batches.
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

int forward(enum call_id id, const uint64_t *arguments);

// Writes a request's header and body to a lane whose `write_lock` is held. Gives an error code.
int write_request(struct conn *conn, enum call_id id, const uint64_t *arguments);

// Counts the calls by which this thread may have changed its current context.
extern _Thread_local uint64_t context_switches;

#define AS_NUMBER(n, ...) (uint64_t)argument_##n
#define CALL(name, client, worker, flags, ...)                                                     \
    static inline int ask_##name(PARAMETERS(__VA_ARGS__))                                          \
    {                                                                                              \
        return forward(CALL_##name, (uint64_t[MAX_ARGUMENTS]){EACH(AS_NUMBER, __VA_ARGS__)});      \
    }
#include "../cuda_calls.h"
#include "../nvml_calls.h"
#undef CALL

// Exports a function under a name whose prototype, if there is one, has NVIDIA's types.
#define EXPORT_AS(name, parameters)                                                                \
    EXPORT int exported_##name parameters __asm__(#name);                                          \
    int exported_##name parameters

// A row of the table, as the library's exports.
#define EXPORT_INNER(...)
#define EXPORT_EXPORTED(name, row, ...)                                                            \
    EXPORT_AS(name, (PARAMETERS(__VA_ARGS__)))                                                     \
    {                                                                                              \
        return forward(CALL_##row, (uint64_t[MAX_ARGUMENTS]){EACH(AS_NUMBER, __VA_ARGS__)});       \
    }

// ---- What is remembered: cache.c ----

// The reply to a constant query. Answers last as long as the process.
struct cached_reply {
    struct cached_reply *next;
    size_t key_bytes, bytes;
    char data[]; // the request, and then the reply's body
};

const struct cached_reply *reply_cache_find(struct session *session, const void *key, size_t bytes);
const struct cached_reply *reply_cache_add(struct session *session, const void *key,
                                           size_t key_bytes, const void *body, size_t bytes);

// What is known of a handle. It is freed once the handle has ended and its index is used again.
struct handle_metadata {
    handle id;
    size_t count;
    _Alignas(8) char data[];
};

struct handle_metadata *metadata_find(struct session *session, handle id);

// Returns the fact that stands, which may be another thread's, or NULL for want of memory.
struct handle_metadata *metadata_add(struct session *session, handle id, const void *data,
                                     size_t count, size_t each);
