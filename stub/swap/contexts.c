#include "contexts.h"

#include <stdlib.h>

#include "build.h"
#include "core/backend.h"
#include "core/swappable.h"
#include "image.h"
#include "linear.h"

// A wait covers at most this many.
enum { MAX_CONTEXTS = 256 };

struct context {
    CUcontext handle;
    CUdevice device;
    bool is_primary, is_borrowed;
    CUevent mark; // these two are made at first use, and end with the context
    struct copy_queue queue;
    struct context *next;
};

struct mutex contexts_lock;
static struct context *contexts;
static bool is_incomplete; // host memory ran out, so a context is missing

#define EACH_CONTEXT(context)                                                                      \
    for (struct context *context = contexts; context; context = context->next)

static struct context *add(CUcontext handle, CUdevice device, bool is_primary)
{
    struct context *context = malloc(sizeof *context);
    is_incomplete |= !context;
    if (context) {
        *context = (struct context){
            .handle = handle, .device = device, .is_primary = is_primary, .next = contexts};
        contexts = context;
    }
    return context;
}

static void forget(CUcontext handle)
{
    image_note_context_destroyed(handle);
    for (struct context **link = &contexts; *link; link = &(*link)->next) {
        struct context *context = *link;
        if (context->handle == handle) {
            *link = context->next;
            free(context);
            return;
        }
    }
}

void contexts_note_created(void *context, int device)
{
    add(context, device, false);
}

void contexts_note_destroyed(void *context)
{
    forget(context);
    linear_free_all_of(context);
}

static bool primary_is_active(CUdevice device)
{
    unsigned flags;
    int active;
    return CALL_CUDA(cuDevicePrimaryCtxGetState, device, &flags, &active) == CUDA_SUCCESS && active;
}

static bool has_primary(CUdevice device)
{
    EACH_CONTEXT (context) {
        if (context->is_primary && context->device == device)
            return true;
    }
    return false;
}

// The driver is asked, because it may create a primary context in a call that the stub cannot see.
// A primary context also covers its green contexts.
static CUresult find_primaries(void)
{
    int count;
    TRY(CALL_CUDA(cuDeviceGetCount, &count));
    for (CUdevice device = 0; device < count; device++) {
        if (has_primary(device) || !primary_is_active(device))
            continue;
        CUcontext handle;
        TRY(CALL_CUDA(cuDevicePrimaryCtxRetain, &handle, device));
        CALL_CUDA(cuDevicePrimaryCtxRelease, device); // the retain was only to learn the handle
        add(handle, device, true);
    }
    return is_incomplete ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

void contexts_drop_inactive(void)
{
    for (struct context *context = contexts, *next; context; context = next) {
        next = context->next;
        if (context->is_primary && !primary_is_active(context->device))
            contexts_note_destroyed(context->handle);
    }
}

static CUresult list_on(uint64_t devices, CUcontext *handles, unsigned *count)
{
    SCOPED_MUTEX(&contexts_lock);
    TRY(find_primaries());
    EACH_CONTEXT (context) {
        if (devices >> context->device & 1 && *count < MAX_CONTEXTS)
            handles[(*count)++] = context->handle;
    }
    return CUDA_SUCCESS;
}

// It waits without the lock, because the work may depend on another thread's calls.
CUresult contexts_synchronize(uint64_t devices)
{
    CUcontext handles[MAX_CONTEXTS];
    unsigned count = 0;
    TRY(list_on(devices, handles, &count));
    for (unsigned i = 0; i < count; i++) {
        SCOPED_CONTEXT(handles[i]);
        CUresult result = cuCtxSynchronize();
        if (result != CUDA_ERROR_CONTEXT_IS_DESTROYED && result != CUDA_ERROR_INVALID_CONTEXT)
            TRY(result);
    }
    return CUDA_SUCCESS;
}

static CUresult create_event(CUevent *event)
{
    return *event
               ? CUDA_SUCCESS
               : CALL_CUDA(cuEventCreate, event, CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING);
}

// Unlike a synchronization, a wait for the event can be given up.
CUresult contexts_mark_work(void)
{
    SCOPED_MUTEX(&contexts_lock);
    TRY(find_primaries());
    EACH_CONTEXT (context) {
        SCOPED_CONTEXT(context->handle);
        TRY(create_event(&context->mark));
        TRY(CALL_CUDA(cuCtxRecordEvent, context->handle, context->mark));
    }
    return CUDA_SUCCESS;
}

CUresult contexts_query_marks(void)
{
    SCOPED_MUTEX(&contexts_lock);
    EACH_CONTEXT (context) {
        if (context->mark)
            TRY(CALL_CUDA(cuEventQuery, context->mark));
    }
    return CUDA_SUCCESS;
}

// These leave a context unusable: an illegal address, a timeout, an assertion, and 714 to 719 for
// other faults of a kernel.
static bool is_sticky(CUresult error)
{
    int code = (int)error;
    return code == 700 || code == 702 || code == 710 || (code >= 714 && code <= 719);
}

bool contexts_have_all_faulted(CUresult error)
{
    if (!is_sticky(error))
        return false;
    SCOPED_MUTEX(&contexts_lock);
    EACH_CONTEXT (context) {
        SCOPED_CONTEXT(context->handle);
        if (!is_sticky(CALL_CUDA(cuStreamQuery, CU_STREAM_LEGACY)))
            return false;
    }
    return contexts;
}

CUcontext contexts_any(void)
{
    find_primaries();
    return contexts ? contexts->handle : NULL;
}

// Memory from cuMemCreate outlives contexts. The room that the swap region keeps for unswappable
// memory covers this one.
static CUresult borrow_primary(CUdevice device, struct context **context)
{
    CUcontext handle;
    TRY(CALL_CUDA(cuDevicePrimaryCtxRetain, &handle, device));
    *context = add(handle, device, true);
    if (!*context) {
        CALL_CUDA(cuDevicePrimaryCtxRelease, device);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    (*context)->is_borrowed = true;
    return CUDA_SUCCESS;
}

static struct context *any_on(CUdevice device)
{
    EACH_CONTEXT (context) {
        if (context->device == device)
            return context;
    }
    return NULL;
}

CUresult contexts_queue_on(CUdevice device, const struct copy_queue **queue)
{
    if (!any_on(device))
        TRY(find_primaries());
    struct context *context = any_on(device);
    if (!context)
        TRY(borrow_primary(device, &context));
    *queue = &context->queue;
    if (context->queue.context)
        return CUDA_SUCCESS;
    SCOPED_CONTEXT(context->handle);
    if (!context->queue.stream)
        TRY(CALL_CUDA(cuStreamCreate, &context->queue.stream, CU_STREAM_NON_BLOCKING));
    for (int i = 0; i < COPIES_IN_FLIGHT; i++)
        TRY(create_event(&context->queue.copied[i]));
    context->queue.context = context->handle;
    return CUDA_SUCCESS;
}

void contexts_release_borrowed(void)
{
    for (struct context *context = contexts, *next; context; context = next) {
        next = context->next;
        if (context->is_borrowed) {
            CALL_CUDA(cuDevicePrimaryCtxRelease, context->device);
            forget(context->handle);
        }
    }
}

static void reset_after_fork(void)
{
    contexts_lock = (struct mutex){0};
    contexts = NULL;
}

__attribute__((constructor)) static void register_fork_handler(void)
{
    on_fork_in_child(reset_after_fork);
}
