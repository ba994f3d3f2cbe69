// The errors of work that has run: a context's sticky fault, and the copies that the fault
// fail-copies has cut short. The first call that waits for such a copy reports it.
#include <stdlib.h>

#include "cuda_work.h"

struct failure {
    struct origin origin;
    struct failure *next;
};

static struct failure *_Atomic failures;
static _Atomic uint64_t last_sequence;

struct origin new_origin(CUstream stream)
{
    return (struct origin){stream->object.context, stream, stream->object.serial, ++last_sequence};
}

struct origin work_so_far(CUcontext context, CUstream stream)
{
    return (struct origin){context, stream, stream ? stream->object.serial : 0, last_sequence};
}

CUresult inject_copy_failure(const struct origin *origin, struct copy *copy, uint64_t time)
{
    if (!copy->crosses_link || copy->width * copy->height <= MiB)
        return CUDA_SUCCESS;
    const struct interval *failing =
        &memory_faults_of(origin->context->device)->failing_copies[copy->direction];
    if (time < failing->from || time >= failing->until)
        return CUDA_SUCCESS;
    struct failure *failure = malloc(sizeof *failure);
    CHECK_OR_FAIL(failure, OUT_OF_MEMORY);
    *failure = (struct failure){*origin, failures};
    failures = failure;
    if (copy->height > 1)
        copy->height /= 2;
    else
        copy->width /= 2;
    return CUDA_SUCCESS;
}

static bool includes(const struct origin *scope, const struct origin *work)
{
    if (work->sequence > scope->sequence)
        return false;
    return scope->stream ? work->stream == scope->stream && work->serial == scope->serial
                         : context_covers(scope->context, work->context);
}

// Removes the failures within a scope, and reports whether there were any.
static bool take_failures(const struct origin *scope)
{
    if (!failures)
        return false;
    SCOPED_DRIVER_LOCK();
    bool found = false;
    struct failure *kept = NULL;
    for (struct failure *failure = failures, *next; failure; failure = next) {
        next = failure->next;
        if (includes(scope, &failure->origin)) {
            found = true;
            free(failure);
        } else {
            failure->next = kept;
            kept = failure;
        }
    }
    failures = kept;
    return found;
}

void forget_copy_failures(CUcontext context)
{
    take_failures(&(struct origin){.context = context, .sequence = UINT64_MAX});
}

CUresult outcome_of(const struct origin *scope, bool finished)
{
    if (is_strict() && scope->context)
        TRY(primary_or_self(scope->context)->fault);
    CHECK_OR_FAIL(finished, NOT_READY);
    return take_failures(scope) ? CUDA_ERROR_UNKNOWN : CUDA_SUCCESS;
}
