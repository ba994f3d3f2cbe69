// What the files of worker-session share. It is the process that makes one client's calls.
#pragma once

#include "../channel.h"
#include "../scope.h"
#include "../table.h"

// ---- The driver: driver.c ----

// Finds a function in the library that its name implies, once for each `cache`. May give NULL.
void *driver_function(void *_Atomic *cache, const char *name);

#define DRIVER_CALL(name, ...)                                                                     \
    ({                                                                                             \
        static void *_Atomic cache_;                                                               \
        __typeof__(name) *function_ = driver_function(&cache_, #name);                             \
        function_ ? function_(__VA_ARGS__) : CUDA_ERROR_NOT_SUPPORTED;                             \
    })

// Makes a call of the table, with arguments that have been checked.
int invoke(enum call_id id, const uint64_t *arguments);

#define DECLARE_DRIVER(name, ...)
#define DECLARE_OWN(name, ...) int serve_##name(PARAMETERS(__VA_ARGS__));
#define CALL(name, client, worker, flags, ...) DECLARE_##worker(name, __VA_ARGS__)
#include "../cuda_calls.h"
#undef CALL

// ---- Host memory that the client makes this process hold: memory.c ----

extern uint64_t memory_limit;
extern _Atomic uint64_t memory_held;

// Returns zeros, with one reference, or NULL past the limit. From 64 KiB they have pages of
// their own.
void *refcounted_new(size_t bytes);
void *refcounted_retain(void *data);
size_t refcounted_size(const void *data);

// Takes NULL too. A counted thing may hold one other, which it releases in turn.
void refcounted_release(void *data);
void refcounted_own(void *owner, void *owned);

static inline void release_scoped(void *variable)
{
    refcounted_release(*(void **)variable);
}

#define SCOPED_REF __attribute__((cleanup(release_scoped)))

// ---- Handles: handles.c ----

// The client never sees or sends one of the driver's handles, which are addresses in this process.
// These give zero for NULL, and when the table is full.
handle handle_new(enum handle_kind kind, void *driver_handle, void *data);
handle handle_child(enum handle_kind kind, void *driver_handle, handle owner);
handle handle_of(enum handle_kind kind, void *driver_handle);

struct object {
    enum handle_kind kind;
    void *driver_handle;
    void *data; // what we keep about it, if anything
};

static inline void release_object(struct object *object)
{
    refcounted_release(object->data);
}

// Declares `name` as the object of a handle, for the rest of the block, or returns an error.
#define SCOPED_OBJECT(name, id, kind)                                                              \
    __attribute__((cleanup(release_object))) struct object name = {0};                             \
    TRY(handle_find(id, kind, &name))

int handle_find(handle id, enum handle_kind kind, struct object *object);

// Takes a reference of its own, unless the handle has something already.
void handle_attach(handle id, void *data);

// Forgets a handle and all that goes with its object, or only the latter.
void handle_destroy(handle id);
void handle_destroy_children(handle id);

// ---- Lanes: conn.c and dispatch.c ----

struct failure {
    int result;
    enum call_id call;
};

// A connection, and the thread that stands in for one of the client's.
struct conn {
    struct channel channel;
    _Atomic uint64_t calls, done; // the latter counts one-way calls
    _Atomic unsigned waiters;
    bool restarting;
    bool last_failed;
    // A one-way call's error is owed to its own thread, and to the first other that comes after it.
    struct failure deferred_error, unclaimed_error;
    uint64_t unclaimed_at;
    _Alignas(16) char arena[2 * MAX_BODY];
    char chunk[MAX_CHUNK];
};

extern struct conn conns[MAX_CONNS];
extern _Thread_local struct conn *this_conn;

// How this process exits; worker/client.go has the words.
enum exit_status { EXIT_CLOSED = 0, EXIT_HEARTBEAT_TIMEOUT = 10, EXIT_MALFORMED, EXIT_NO_THREAD };

// Returns false if the lane is open already.
bool conn_open(unsigned index, int fd);

// Counts a one-way call as done.
void conn_advance(struct conn *conn, enum call_id call, int result);
struct failure conn_take_failure(struct conn *conn);

// Serves one request. On false the connection is over, for the reason in `exit_status`.
bool serve_request(struct conn *conn, enum exit_status *exit_status);

struct bulk {
    struct channel *channel;
    uint64_t left; // to be read
    bool broken;
};

// Reads the next of a request's data. Sends a piece of a reply's, of at most MAX_CHUNK.
int bulk_read(struct bulk *bulk, void *data, size_t bytes);
int bulk_write(struct bulk *bulk, const void *data, size_t bytes);

// ---- Pinned memory: pinned.c ----

// Gives the address here of a region of a pinned block, and the block, which the caller releases.
int pinned_resolve(struct region *region, void **block);

// Sends the finished copies, and fills in what a reply says of deliveries.
void deliver(struct reply *reply);

// Waits for the copies to a block, or with zero to any block, and sends them.
void settle(handle pinned);

// Counts a request for a delivery, whatever came of it.
void count_expectation(void);

// ---- Captures: graphs.c ----

// Gives zero if the stream is not capturing.
uint64_t capture_of(CUstream stream);
int capture_transfer(uint64_t capture, const struct region *region, bool to_host);

// Whether a capture has allocated this range, which the driver does not know until it is launched.
bool is_captured_memory(CUdeviceptr address, uint64_t bytes);
