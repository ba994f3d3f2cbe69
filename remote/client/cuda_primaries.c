// Primary contexts. PyTorch asks whether one is active after every operation, so that is cached.
// Only this process can change it.
#include "cuda.h"

enum { MAX_DEVICES = 64 };

static struct primary {
    CUcontext context; // set while it is known to be active
    bool has_flags;
    unsigned flags;
} primaries[MAX_DEVICES];

static uint64_t changes; // an answer is cached only if there was none while it travelled
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

void primaries_forget(void)
{
    SCOPED_MUTEX(&mutex);
    memset(primaries, 0, sizeof primaries);
    changes++;
}

static void reset_after_fork(void)
{
    mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    primaries_forget();
}

__attribute__((constructor)) static void prepare(void)
{
    pthread_atfork(NULL, NULL, reset_after_fork);
}

static struct primary lookup(CUdevice device, uint64_t *changes_so_far)
{
    SCOPED_MUTEX(&mutex);
    *changes_so_far = changes;
    return (unsigned)device < MAX_DEVICES ? primaries[device] : (struct primary){0};
}

static void store(CUdevice device, struct primary primary, uint64_t changes_before)
{
    SCOPED_MUTEX(&mutex);
    if ((unsigned)device < MAX_DEVICES && changes == changes_before)
        primaries[device] = primary;
}

bool is_active_primary(CUcontext context, CUdevice *device)
{
    SCOPED_MUTEX(&mutex);
    for (CUdevice i = 0; context && i < MAX_DEVICES; i++) {
        if (primaries[i].context == context) {
            *device = i;
            return true;
        }
    }
    return false;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    uint64_t changes_before;
    struct primary primary = lookup(device, &changes_before);
    TRY(ask_cuDevicePrimaryCtxRetain((handle *)context, device));
    primary.context = *context;
    store(device, primary, changes_before);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active)
{
    uint64_t changes_before;
    struct primary primary = lookup(device, &changes_before);
    CHECK_ARGUMENT(flags && active);
    if (primary.has_flags) {
        *flags = primary.flags;
        *active = true;
        return CUDA_SUCCESS;
    }
    TRY(ask_cuDevicePrimaryCtxGetState(device, flags, active));
    if (*active)
        store(device, (struct primary){primary.context, true, *flags}, changes_before);
    return CUDA_SUCCESS;
}

static CUresult after_flags_changed(int result)
{
    primaries_forget();
    return result;
}

CUresult cuDevicePrimaryCtxSetFlags_v2(CUdevice device, unsigned flags)
{
    return after_flags_changed(ask_cuDevicePrimaryCtxSetFlags_v2(device, flags));
}

EXPORT_AS(cuCtxSetFlags, (unsigned flags))
{
    return after_flags_changed(ask_cuCtxSetFlags(flags));
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device)
{
    return after_context_destroyed(ask_cuDevicePrimaryCtxRelease_v2(device));
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice device)
{
    return after_context_destroyed(ask_cuDevicePrimaryCtxReset_v2(device));
}

EXPORT_ALIAS(cuDevicePrimaryCtxSetFlags, cuDevicePrimaryCtxSetFlags_v2);
EXPORT_ALIAS(cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease_v2);
EXPORT_ALIAS(cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset_v2);
