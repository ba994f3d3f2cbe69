// Declarations shared by the files of worker-session, the process that makes one client's driver
// calls.
#pragma once

#include "../channel.h"
#include "../scope.h"
#include "../table.h"

// ---- The driver: driver.c ----

// Resolves a function in the library that its name implies, and stores it in `cache`. May return
// NULL.
void *driver_function(void *_Atomic *cache, const char *name);

#define DRIVER_CALL(name, ...)                                                                     \
    ({                                                                                             \
        static void *_Atomic cache_;                                                               \
        __typeof__(name) *function_ = driver_function(&cache_, #name);                             \
        function_ ? function_(__VA_ARGS__) : CUDA_ERROR_NOT_SUPPORTED;                             \
    })

static inline void exchange_capture_mode(CUstreamCaptureMode *mode)
{
    DRIVER_CALL(cuThreadExchangeStreamCaptureMode, mode);
}

// To the end of the block, our own calls cannot invalidate another thread's capture.
#define SCOPED_RELAXED_CAPTURE                                                                     \
    __attribute__((cleanup(exchange_capture_mode))) CUstreamCaptureMode mode_ =                    \
        CU_STREAM_CAPTURE_MODE_RELAXED;                                                            \
    exchange_capture_mode(&mode_)

// Makes a call of the table. The arguments have already been validated.
int invoke(enum call_id id, const uint64_t *arguments);

#define DECLARE_DRIVER(name, ...)
#define DECLARE_LIBRARY(name, ...)
#define DECLARE_OWN(name, ...) int serve_##name(PARAMETERS(__VA_ARGS__));
#define CALL(name, client, worker, flags, ...) DECLARE_##worker(name, __VA_ARGS__)
#include "../calls.h"
#undef CALL

// ---- Host memory that the client makes this process hold: memory.c ----

extern uint64_t memory_limit;
extern _Atomic uint64_t memory_held;

// Allocates zeroed, reference-counted memory with one reference, or returns NULL if that would
// exceed the limit. Allocations of 64 KiB or more have pages of their own.
void *refcounted_new(size_t bytes);
void *refcounted_retain(void *data);
size_t refcounted_size(const void *data);

// refcounted_release accepts NULL. An allocation may own one other, which is released with it.
void refcounted_release(void *data);
void refcounted_own(void *owner, void *owned);

static inline void release_scoped(void *variable)
{
    refcounted_release(*(void **)variable);
}

// Releases a variable's reference at the end of the enclosing block.
#define SCOPED_REF __attribute__((cleanup(release_scoped)))

// ---- Handles: handles.c ----

// The client never sees or sends a driver handle, which is an address in this process. These map
// one to an opaque ID, and return zero for NULL or if the table is full.
handle handle_new(enum handle_kind kind, void *driver_handle, void *data);
handle handle_child(enum handle_kind kind, void *driver_handle, handle owner);
handle handle_of(enum handle_kind kind, void *driver_handle);

struct object {
    enum handle_kind kind;
    void *driver_handle;
    void *data; // reference-counted data attached to the handle, if any
};

static inline void release_object(struct object *object)
{
    refcounted_release(object->data);
}

// Declares `name` as a handle's object for the rest of the block, or returns an error from the
// calling function.
#define SCOPED_OBJECT(name, id, kind)                                                              \
    __attribute__((cleanup(release_object))) struct object name = {0};                             \
    TRY(handle_find(id, kind, &name))

int handle_find(handle id, enum handle_kind kind, struct object *object);

// Finds a stream, which may be one of the default streams.
int stream_of(handle id, CUstream *stream);

// Attaches data to a handle and retains it, unless the handle already has some.
void handle_attach(handle id, void *data);

// These remove a handle with its children, or only its children.
void handle_destroy(handle id);
void handle_destroy_children(handle id);

// ---- Call connections: conn.c and dispatch.c ----

struct failure {
    int result;
    enum call_id call;
};

// A call connection. It is served by one thread, which stands in for one thread of the client.
struct conn {
    struct channel channel;
    _Atomic uint64_t calls, done; // all calls, and finished one-way calls
    _Atomic unsigned waiters;
    bool restarting;
    bool last_failed;
    // A one-way call's error is deferred. It is reported to its own thread, and to the first other
    // thread that is ordered after it.
    struct failure deferred_error, unclaimed_error;
    uint64_t unclaimed_at;
    _Alignas(16) char arena[2 * MAX_BODY];
    char chunk[MAX_CHUNK];
};

extern struct conn conns[MAX_CONNS];
extern _Thread_local struct conn *this_conn;

// This process's exit statuses. The Go package worker turns them into messages.
enum exit_status {
    EXIT_CLOSED = 0,
    EXIT_HEARTBEAT_TIMEOUT = 10,
    EXIT_MALFORMED,
    EXIT_NO_THREAD,
    EXIT_NO_TLS
};

// Starts serving a connection. Returns false if its index is invalid or already in use.
bool conn_open(unsigned index, int fd, struct tls_layer tls_layer);

// Counts a one-way call as done.
void conn_advance(struct conn *conn, enum call_id call, int result);
struct failure conn_take_failure(struct conn *conn);

// Serves one request. If it returns false the connection has ended, for the reason in
// `exit_status`.
bool serve_request(struct conn *conn, enum exit_status *exit_status);

struct bulk {
    struct channel *channel;
    uint64_t left; // to be read
    bool broken;
};

// bulk_read reads the next part of a request's bulk data. bulk_write sends up to MAX_CHUNK of a
// reply's.
int bulk_read(struct bulk *bulk, void *data, size_t bytes);
int bulk_write(struct bulk *bulk, const void *data, size_t bytes);

// ---- Device memory: device_memory.c ----

// The driver and the libraries accept a host address wherever they accept a device address, so each
// address from the client is first verified to be device memory.
bool is_device_memory(CUdeviceptr address);
int check_device_range(CUdeviceptr address, uint64_t bytes);

// Accepts NULL, or an address in device memory.
int check_device_address(uint64_t address);

// ---- The cache of code images: image_cache.c ----

// Uses the memory file that all the sessions of one token share. If it is not open, there is no
// cache.
void image_cache_open(int fd);

// Returns a reference-counted copy of an image with a NUL after it, or NULL.
char *image_cache_find(const struct digest *digest);
void image_cache_add(const char *image, size_t bytes);

// ---- Pinned memory: pinned.c ----

// Translates a region of a pinned block to an address in its mirror. The caller must release
// `block`.
int pinned_resolve(struct region *region, void **block);

// Sends the finished copies to the client, and fills in the reply's delivery counters.
void deliver(struct reply *reply);

// Waits for the copies to a block, or with zero to any block, and sends them.
void settle(handle pinned);

// Counts a request for a delivery, whether or not it succeeded.
void count_expectation(void);

// ---- Captures: graphs.c ----

// Returns a nonzero ID of the stream's capture, or zero if it is not capturing.
uint64_t capture_of(CUstream stream);
int capture_transfer(uint64_t capture, const struct region *region, bool to_host);

// Reports whether a capture has allocated this range. The driver does not know the range until the
// graph is launched.
bool is_captured_memory(CUdeviceptr address, uint64_t bytes);
