// The X macro language of the table of calls, from which the client and the worker are both
// generated. A row is
//
//     CALL(name, client, worker, flags, arguments...)
//
// client  EXPORTED: the library exports the call unchanged.
//         TWINNED: it also exports the per-thread default stream variant, name_ptsz.
//         INNER: only hand-written code makes the call, through ask_name().
// worker  DRIVER: the driver's function of that name handles it. OWN: serve_name() does.
//         LIBRARY: the function of that name in cuBLAS or cuDNN does.
//
// A call's number on the wire is its position in calls.h, so rows are only ever added, at the end.
#pragma once

#include "digest.h"
#include "each.h"
#include "math_wire.h"

enum call_flags {
    // The default: the call waits for its reply, and is ordered after any one-way calls of other
    // threads that it may depend on.
    WAITS = 0,
    ONE_WAY = 1 << 0,  // has no reply, so it is batched
    ANY_TIME = 1 << 1, // depends on no one-way call, so it needs no ordering
    CACHED = 1 << 2,   // the client caches the reply
    DELIVERS = 1 << 3, // the reply carries the finished copies to pinned memory
    REPORTS = 1 << 4,  // the reply carries the deferred error of an earlier one-way call
    EXPLAINS = 1 << 5, // has outputs even when it fails
    SWITCHES = 1 << 6, // may change the thread's current context
    MATH = 1 << 7,     // of cuBLAS or cuDNN; its arguments may have conversions
    CONSTANT = CACHED | ANY_TIME,
    SYNCS = DELIVERS | REPORTS,
};

enum handle_kind {
    KIND_NONE,
    KIND_CONTEXT,
    KIND_STREAM,
    KIND_EVENT,
    KIND_MODULE,
    KIND_FUNCTION,
    KIND_LIBRARY,
    KIND_KERNEL,
    KIND_CODE, // as an argument, a function or a kernel
    KIND_LINK,
    KIND_POOL,
    KIND_PINNED,
    KIND_GRAPH,
    KIND_NODE,
    KIND_EXEC,
    KIND_PHYSICAL, // from cuMemCreate
    KIND_BLAS,
    KIND_BLAS_LT, // as an argument, a handle of cuBLAS too
    KIND_DNN,
    KIND_DNN_DESCRIPTOR,
    KIND_DEVICE, // of NVML
};

enum argument_kind {
    ARG_VALUE,
    ARG_HANDLE,
    ARG_ENDED,
    ARG_ID,
    ARG_MADE,
    ARG_PART,
    ARG_KNOWN,
    ARG_IN,
    ARG_OUT,
    ARG_MAYBE,
    ARG_INOUT,
    ARG_VERSIONED,
    ARG_STRING,
    ARG_NAME,
    ARG_BYTES,
    ARG_TEXT,
    ARG_SIZE,
    ARG_LIST,
    ARG_COUNT,
    ARG_SOURCE,
    ARG_SINK,
    ARG_WAIT,
};

// How an argument of a MATH call differs between the application, the wire and the library.
enum conversion {
    CONVERT_NONE,
    CONVERT_STATE,        // a library's handle, which travels as its struct math_state
    CONVERT_ADDRESS,      // device memory, or NULL
    CONVERT_RESULT,       // an address, which the handle's pointer mode must put on the device
    CONVERT_SCALAR,       // by the pointer mode, a value on the host or an address
    CONVERT_TENSOR,       // a cuDNN tensor descriptor, or NULL
    CONVERT_ABSENT,       // a descriptor that is not supported, and so must be NULL
    CONVERT_DATA_TYPE,    // a number; the last one and the compute type give a scalar's size
    CONVERT_COMPUTE_TYPE, // a number
};

// Bulk data that is streamed outside a message's body. Each end has its own definition.
struct bulk;

// Each argument is (kind, C type, kind of handle, bytes pointed to[, conversion[, scalar's
// bytes]]).
// clang-format off
#define VALUE(T)     (ARG_VALUE, T, 0, 0)                        // a number
#define HANDLE(K)    (ARG_HANDLE, void *, KIND_##K, 0)           // an object, or NULL
#define ENDED(K)     (ARG_ENDED, void *, KIND_##K, 0)            // one that the call destroys
#define ID(K)        (ARG_ID, handle, KIND_##K, 0)               // one that serve_name() looks up
#define MADE(K)      (ARG_MADE, void **, KIND_##K, 8)            // returns a new object
#define PART(K)      (ARG_PART, void **, KIND_##K, 8)            // ... a child of the first HANDLE
#define KNOWN(K)     (ARG_KNOWN, void **, KIND_##K, 8)           // ... one that has a handle already
#define IN(T)        (ARG_IN, const __typeof__(T) *, 0, sizeof(T))
#define OUT(T)       (ARG_OUT, __typeof__(T) *, 0, sizeof(T))
#define MAYBE(T)     (ARG_MAYBE, __typeof__(T) *, 0, sizeof(T))  // an OUT that may be NULL
#define INOUT(T)     (ARG_INOUT, __typeof__(T) *, 0, sizeof(T))
#define VERSIONED(T) (ARG_VERSIONED, __typeof__(T) *, 0, sizeof(T)) // starts with its own size
#define STRING       (ARG_STRING, const char *, 0, 0)
#define NAME         (ARG_NAME, const char **, 0, 8)             // returns a static string
#define BYTES        (ARG_BYTES, const void *, 0, 0), (ARG_SIZE, size_t, 0, 0)
#define TEXT         (ARG_TEXT, char *, 0, 0), (ARG_SIZE, unsigned, 0, 0)
#define LIST(T)      (ARG_LIST, __typeof__(T) *, 0, sizeof(T))   // its capacity is the COUNT
#define COUNT        (ARG_COUNT, unsigned *, 0, sizeof(unsigned))
#define SOURCE       (ARG_SOURCE, struct bulk *, 0, 0)
#define SINK         (ARG_SINK, struct bulk *, 0, 0)
#define WAIT         (ARG_WAIT, bool, 0, 0)                      // makes a one-way call one that SYNCS

#define STATE(K)     (ARG_IN, void *, KIND_##K, sizeof(struct math_state), CONVERT_STATE)
#define ADDRESS      (ARG_VALUE, const void *, 0, 0, CONVERT_ADDRESS)
#define RESULT       (ARG_VALUE, const void *, 0, 0, CONVERT_RESULT)
#define SCALAR(T)    (ARG_IN, const __typeof__(T) *, 0, sizeof(struct scalar), CONVERT_SCALAR, sizeof(T))
#define TYPED_SCALAR (ARG_IN, const void *, 0, sizeof(struct scalar), CONVERT_SCALAR)
#define TENSOR       (ARG_IN, const void *, 0, sizeof(struct tensor_descriptor), CONVERT_TENSOR)
#define ABSENT       (ARG_VALUE, const void *, 0, 0, CONVERT_ABSENT)
#define DATA_TYPE    (ARG_VALUE, int, 0, 0, CONVERT_DATA_TYPE)
#define COMPUTE_TYPE (ARG_VALUE, int, 0, 0, CONVERT_COMPUTE_TYPE)
#define INT          VALUE(int)
// clang-format on

struct argument {
    uint8_t kind, handle_kind;
    uint16_t bytes;
    uint8_t conversion, scalar_bytes;
};

struct call {
    const char *name;
    uint8_t flags, count;
    struct argument arguments[MAX_ARGUMENTS];
};

enum call_id {
#define CALL(name, ...) CALL_##name,
#include "calls.h"
#undef CALL
    CALL_TOTAL
};

// Returns the revision of the protocol that added a call.
static inline unsigned revision_of(enum call_id id)
{
    return id >= CALL_device_attributes;
}

extern const struct call calls[CALL_TOTAL];

// Returns the position of a call's first argument of some kind, or -1.
int argument_of_kind(const struct call *call, enum argument_kind kind);
