// The effects of work on memory. With strict memory each waits here until its job has ended. No
// thread watches for that: a call that could show an effect, or change its outcome, first applies
// those that are due, in the order in which their jobs ended.
#include <stdlib.h>

#include "cuda_blocks.h"

enum { MIN_PREFAULTED_BYTES = 4 * MiB };

struct effect {
    struct work work;
    struct origin origin;
    uint64_t job;
    size_t prefaulted; // how many bytes of a copy's target have their pages
    struct effect *next;
};

// The pending effects of one hardware queue, oldest first. It is never empty.
struct backlog {
    struct queue *queue;
    CUcontext context;
    struct effect *first, *last;
    struct backlog *next;
};

// Atomic, so that while nothing is pending no lock is taken. A backlog is unlinked only after its
// last effect has been applied.
static struct backlog *_Atomic backlogs;

bool has_effect(const struct work *work)
{
    return work->type != CU_GRAPH_NODE_TYPE_KERNEL || work->kernel.action != ACTION_NONE;
}

static CUresult perform_kernel(CUcontext context, const struct work *work)
{
    struct accessor kernel = {.context = context, .is_kernel = true};
    switch (work->kernel.action) {
    case ACTION_FAULT:
        return CUDA_ERROR_ILLEGAL_ADDRESS;
    case ACTION_MULTIPLY:
        return perform_product(&kernel, &work->kernel.product);
    case ACTION_ADD:
        return perform_addition(&kernel, &work->kernel.addition);
    default:
        return CUDA_SUCCESS;
    }
}

// Carries out a kernel, a memset or a copy that ran at `time`.
static CUresult perform(const struct origin *origin, const struct work *work, uint64_t time)
{
    struct accessor accessor = {.context = origin->context};
    if (work->type == CU_GRAPH_NODE_TYPE_KERNEL)
        return perform_kernel(origin->context, work);
    if (work->type == CU_GRAPH_NODE_TYPE_MEMSET) {
        accessor.is_kernel = work->set.is_kernel;
        return perform_fill(&accessor, &work->set);
    }
    struct copy copy = work->copy;
    TRY(inject_copy_failure(origin, &copy, time));
    return perform_copy(&accessor, &copy);
}

CUresult effect_apply_now(CUstream stream, const struct work *work)
{
    if (!has_effect(work))
        return CUDA_SUCCESS;
    ENTER();
    struct origin origin = new_origin(stream);
    CUresult result = perform(&origin, work, realtime_ns());
    if (result == CUDA_SUCCESS || work->type != CU_GRAPH_NODE_TYPE_KERNEL)
        return result;
    // As on a GPU, the launch of a kernel that faults succeeds.
    origin.context->fault = CUDA_ERROR_ILLEGAL_ADDRESS;
    return CUDA_SUCCESS;
}

void effect_abandon(const struct work *work)
{
    SCOPED_DRIVER_LOCK();
    if (is_memory_work(work))
        complete_memory_work(work);
    else if (work->type == CU_GRAPH_NODE_TYPE_MEMCPY)
        free(work->copy.staging);
}

static CUresult append(CUstream stream, struct job job, struct effect *effect,
                       struct backlog **spare)
{
    TRY(stream_push(stream, job));
    struct mark mark = stream_last_mark(stream);
    effect->origin = new_origin(stream);
    effect->job = mark.job;
    struct backlog *backlog = backlogs;
    while (backlog && backlog->queue != mark.queue)
        backlog = backlog->next;
    if (backlog) {
        backlog->last->next = effect;
        backlog->last = effect;
        return CUDA_SUCCESS;
    }
    **spare = (struct backlog){mark.queue, stream->object.context, effect, effect, backlogs};
    backlogs = *spare;
    *spare = NULL;
    return CUDA_SUCCESS;
}

CUresult effect_queue(CUstream stream, struct job job, const struct work *work)
{
    // Whatever can fail comes before the job is queued.
    struct effect *effect = malloc(sizeof *effect);
    struct backlog *spare = malloc(sizeof *spare);
    CUresult result = effect && spare ? check_initialized() : CUDA_ERROR_OUT_OF_MEMORY;
    SCOPED_DRIVER_LOCK();
    if (result == CUDA_SUCCESS) {
        *effect = (struct effect){.work = *work};
        result = append(stream, job, effect, &spare);
    }
    free(spare);
    if (result != CUDA_SUCCESS) {
        free(effect);
        effect_abandon(work);
    }
    return result;
}

// Removes a backlog's first effect, and the backlog with its last.
static void pop(struct backlog *backlog)
{
    struct effect *effect = backlog->first;
    effect_abandon(&effect->work);
    backlog->first = effect->next;
    free(effect);
    if (backlog->first)
        return;
    if (backlogs == backlog)
        backlogs = backlog->next;
    for (struct backlog *other = backlogs; other; other = other->next)
        if (other->next == backlog)
            other->next = backlog->next;
    free(backlog);
}

static uint64_t end_time(const struct backlog *backlog)
{
    return job_at(backlog->queue, backlog->first->job)->time;
}

static bool ended_before(const struct backlog *a, const struct backlog *b)
{
    return end_time(a) != end_time(b) ? end_time(a) < end_time(b)
                                      : a->first->origin.sequence < b->first->origin.sequence;
}

static struct backlog *earliest_due(void)
{
    struct backlog *earliest = NULL;
    for (struct backlog *backlog = backlogs; backlog; backlog = backlog->next)
        if (backlog->queue->done >= backlog->first->job &&
            (!earliest || ended_before(backlog, earliest)))
            earliest = backlog;
    return earliest;
}

void effects_apply(void)
{
    if (!backlogs)
        return;
    SCOPED_DRIVER_LOCK();
    // Another process may advance the simulation during a search, which can then find a job and
    // miss one that it waited for. So a result counts only once a second search confirms it.
    for (struct backlog *found = NULL, *due = earliest_due(); due; due = earliest_due()) {
        if (due != found) {
            found = due;
            continue;
        }
        const struct effect *effect = due->first;
        CUcontext owner = primary_or_self(due->context);
        if (!is_memory_work(&effect->work) && !owner->fault &&
            perform(&effect->origin, &effect->work, end_time(due)) != CUDA_SUCCESS)
            owner->fault = CUDA_ERROR_ILLEGAL_ADDRESS;
        pop(due);
        found = NULL;
    }
}

void effects_catch_up(void)
{
    if (backlogs)
        engine_advance();
    effects_apply();
}

void effects_discard(CUcontext context)
{
    effects_catch_up();
    for (struct backlog *backlog = backlogs; backlog;) {
        if (context_covers(context, backlog->context)) {
            pop(backlog);
            backlog = backlogs;
        } else {
            backlog = backlog->next;
        }
    }
    forget_copy_failures(context);
}

bool effects_prepare(void)
{
    if (!backlogs)
        return false;
    SCOPED_DRIVER_LOCK();
    for (const struct backlog *backlog = backlogs; backlog; backlog = backlog->next) {
        struct effect *effect = backlog->first;
        const struct copy *copy = &effect->work.copy;
        if (effect->work.type == CU_GRAPH_NODE_TYPE_MEMCPY && copy->crosses_link &&
            copy->direction == TO_DEVICE && copy->width >= MIN_PREFAULTED_BYTES &&
            effect->prefaulted < copy->width && backlog->queue->done + 1 == effect->job) {
            effect->prefaulted = prefault_copy(backlog->context, copy, effect->prefaulted);
            return true;
        }
    }
    return false;
}
