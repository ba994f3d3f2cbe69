// Initialization, and the runtime's rules for the current device: a thread uses the context that is
// current in the driver, and if there is none, the primary context of the device that it last
// chose.
#include <stdatomic.h>

#include "abi/cuda_queries.h"
#include "runtime.h"

enum { MAX_DEVICES = 64 };

static _Atomic enum { UNINITIALIZED, RUNNING, EXITING, FORKED } phase;
static int device_count;

static struct device {
    CUcontext _Atomic primary; // it keeps its value through a reset
    atomic_bool retained;
    _Atomic uint64_t resets;
    _Atomic cudaError_t sticky_error;
} devices[MAX_DEVICES];

// Serializes initialization, and the retains and resets of primary contexts.
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static _Thread_local int chosen_device, entered_device;

static void note_exit(void)
{
    if (phase == RUNNING)
        phase = EXITING;
}

static void note_fork(void)
{
    phase = FORKED;
}

// A failure is not remembered, because a worker that was unreachable may answer the next time.
cudaError_t initialize(void)
{
    if (phase != UNINITIALIZED)
        return phase == FORKED ? cudaErrorInitializationError : cudaSuccess;
    SCOPED_MUTEX(&mutex);
    if (phase != UNINITIALIZED)
        return cudaSuccess;
    int version;
    int count;
    TRY(cuInit(0));
    TRY(cuDriverGetVersion(&version));
    REQUIRE(version / 1000 >= LIBRARY_MAJOR, InsufficientDriver);
    TRY(cuDeviceGetCount(&count));
    device_count = count < MAX_DEVICES ? count : MAX_DEVICES;
    atexit(note_exit);
    pthread_atfork(NULL, NULL, note_fork);
    phase = RUNNING;
    return cudaSuccess;
}

bool is_running(void)
{
    return phase == RUNNING;
}

cudaError_t check_device(int device)
{
    TRY(initialize());
    REQUIRE(device >= 0 && device < device_count, InvalidDevice);
    return cudaSuccess;
}

static cudaError_t retain_primary(int ordinal, CUcontext *primary)
{
    TRY(check_device(ordinal));
    struct device *device = &devices[ordinal];
    if (!device->retained) {
        SCOPED_MUTEX(&mutex);
        if (!device->retained) {
            TRY(cuDevicePrimaryCtxRetain(primary, ordinal));
            device->primary = *primary;
            device->retained = true;
        }
    }
    *primary = device->primary;
    return cudaSuccess;
}

// Gives the thread's current context, which may be NULL, and its device. It creates no context.
static cudaError_t find_current(struct context *current)
{
    TRY(initialize());
    TRY(cuCtxGetCurrent(&current->handle));
    current->device = chosen_device;
    if (!current->handle)
        return cudaSuccess;
    for (current->device = 0; current->device < device_count; current->device++)
        if (devices[current->device].primary == current->handle)
            return cudaSuccess;
    TRY(cuCtxGetDevice(&current->device));
    return check_device(current->device);
}

static cudaError_t set_device(int device)
{
    CUcontext primary;
    TRY(retain_primary(device, &primary));
    TRY(cuCtxSetCurrent(primary));
    chosen_device = device;
    return cudaSuccess;
}

cudaError_t enter_context(struct context *context)
{
    TRY(find_current(context));
    const struct device *device = &devices[context->device];
    if (!context->handle || (context->handle == device->primary && !device->retained)) {
        TRY(set_device(context->device));
        context->handle = device->primary;
    }
    context->epoch = device->resets;
    entered_device = context->device;
    return device->sticky_error;
}

void set_sticky_error(cudaError_t error)
{
    devices[entered_device].sticky_error = error;
}

static cudaError_t get_device(int *device)
{
    struct context current;
    TRY(find_current(&current));
    REQUIRE(device, InvalidValue);
    *device = current.device;
    return cudaSuccess;
}

static cudaError_t count_devices(int *count)
{
    REQUIRE(count, InvalidValue);
    *count = 0;
    TRY(initialize());
    *count = device_count;
    return cudaSuccess;
}

static cudaError_t reset_device(void)
{
    int ordinal;
    TRY(get_device(&ordinal));
    struct device *device = &devices[ordinal];
    SCOPED_MUTEX(&mutex);
    if (device->retained)
        TRY(cuDevicePrimaryCtxRelease_v2(ordinal));
    device->retained = false;
    device->resets++;
    device->sticky_error = cudaSuccess;
    return cuDevicePrimaryCtxReset_v2(ordinal);
}

// The runtime always lets kernels map pinned memory, so that flag is not the driver's business.
static cudaError_t set_flags(unsigned flags)
{
    int device;
    TRY(get_device(&device));
    return cuDevicePrimaryCtxSetFlags_v2(device, flags & ~(unsigned)cudaDeviceMapHost);
}

static cudaError_t get_flags(unsigned *flags)
{
    int device;
    TRY(get_device(&device));
    TRY(cuDevicePrimaryCtxGetState(device, flags, &(int){0}));
    *flags |= cudaDeviceMapHost;
    return cudaSuccess;
}

static cudaError_t set_peer_access(int peer, bool enabled, unsigned flags)
{
    CUcontext primary;
    TRY(retain_primary(peer, &primary));
    return enabled ? cuCtxEnablePeerAccess(primary, flags) : cuCtxDisablePeerAccess(primary);
}

API(cudaGetDeviceCount, (int *count), count_devices(count))
API(cudaSetDevice, (int device), set_device(device))
API(cudaGetDevice, (int *device), get_device(device))
API(cudaDeviceReset, (void), reset_device())
API(cudaDeviceSynchronize, (void), IN_CONTEXT(cuCtxSynchronize()))
API(cudaSetDeviceFlags, (unsigned flags), set_flags(flags))
API(cudaGetDeviceFlags, (unsigned *flags), get_flags(flags))
API(cudaDeviceSetLimit, (int limit, size_t value), IN_CONTEXT(cuCtxSetLimit(limit, value)))
API(cudaDeviceGetLimit, (size_t *value, int limit), IN_CONTEXT(cuCtxGetLimit(value, limit)))
API(cudaDeviceGetStreamPriorityRange, (int *least, int *greatest),
    IN_CONTEXT(cuCtxGetStreamPriorityRange(least, greatest)))
API(cudaDeviceEnablePeerAccess, (int peer, unsigned flags),
    IN_CONTEXT(set_peer_access(peer, true, flags)))
API(cudaDeviceDisablePeerAccess, (int peer), IN_CONTEXT(set_peer_access(peer, false, 0)))

// With no profiler attached, these do nothing.
API(cudaProfilerStart, (void), IN_CONTEXT(cudaSuccess))
API(cudaProfilerStop, (void), IN_CONTEXT(cudaSuccess))
