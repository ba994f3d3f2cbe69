// Declarations shared by the files of our libcudart, which implements NVIDIA's runtime API over the
// public driver API. It knows nothing of the worker, and runs on any libcuda.so.1.
#pragma once

#include <stdbool.h>
#include <string.h>

#include "../scope.h"
#include "../unsupported.h"
#include "toolkit/runtime.h"

#define EXPORT __attribute__((visibility("default")))

// The newest release of each major version whose interface this library follows.
enum { RUNTIME_VERSION = LIBRARY_MAJOR == 12 ? 12090 : 13020 };

// Returns cudaError<error> from the calling function if the condition is false.
#define REQUIRE(condition, error) TRY((condition) ? cudaSuccess : cudaError##error)

// Exports a function that returns `call`, and records its error for cudaGetLastError.
#define API(name, parameters, call)                                                                \
    EXPORT cudaError_t name parameters                                                             \
    {                                                                                              \
        return record_error(call);                                                                 \
    }

// The same, with the variant for the per-thread default stream. Inside `call`, `default_stream` is
// that variant's default, and OR_DEFAULT(stream) puts it in place of the null stream.
#define STREAM_API(name, suffix, parameters, call)                                                 \
    API_WITH_DEFAULT(name, NULL, parameters, call)                                                 \
    API_WITH_DEFAULT(name##suffix, CU_STREAM_PER_THREAD, parameters, call)
#define API_WITH_DEFAULT(name, stream, parameters, call)                                           \
    EXPORT cudaError_t name parameters                                                             \
    {                                                                                              \
        const CUstream default_stream = stream;                                                    \
        return record_error(call);                                                                 \
    }
#define OR_DEFAULT(stream) ((stream) ? (stream) : default_stream)

// These evaluate `call` once the driver is initialized, or once the thread has a context too.
#define INITIALIZED(call) (initialize() ?: (cudaError_t)(call))
#define IN_CONTEXT(call) (enter_context(&(struct context){0}) ?: (cudaError_t)(call))

// Frameworks make some calls in destructors, where an error aborts the process. If the GPU has
// become unavailable, those leave it to the next call that gives a result, which cannot succeed.
#define IN_DESTRUCTOR(call) IN_CONTEXT(unless_unavailable(call))

static inline cudaError_t unless_unavailable(cudaError_t error)
{
    return error == cudaErrorDevicesUnavailable ? cudaSuccess : error;
}

// ---- errors.c ----

// Returns its argument.
cudaError_t record_error(cudaError_t error);

// ---- contexts.c ----

// A thread's current context. The runtime's objects in it last until `epoch` changes.
struct context {
    CUcontext handle;
    CUdevice device;
    uint64_t epoch;
};

// Fails in the child of a process that had already initialized, as CUDA does not survive a fork.
cudaError_t initialize(void);

// Reports whether the driver is worth calling to clean up: it is initialized, and the process is
// not exiting.
bool is_running(void);

cudaError_t check_device(int device);

// Finds the thread's current context. If it has none, that becomes its device's primary context.
cudaError_t enter_context(struct context *context);

// Makes every later call that needs the thread's device fail with this error, until a reset.
void set_sticky_error(cudaError_t error);

// ---- symbols.c ----

enum { FUNCTION_ATTRIBUTES = 16, OCCUPANCY_ANSWERS = 16 };

// A kernel in one context, with the driver's answers about it. functions.c owns those.
struct function {
    CUfunction handle;
    int attributes[FUNCTION_ATTRIBUTES];
    unsigned known_attributes, set_attributes; // a bit for each
    struct occupancy {
        size_t shared_bytes;
        int block_threads, blocks;
        unsigned flags;
    } occupancy[OCCUPANCY_ANSWERS];
    size_t occupancy_count;
};

struct variable {
    CUdeviceptr address;
    size_t bytes;
};

// These enter the thread's context, and load the code if this is its first use there.
cudaError_t find_function(const void *host_address, struct function **function);
cudaError_t find_variable(const void *host_address, struct variable *variable);
