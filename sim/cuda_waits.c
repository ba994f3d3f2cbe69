// Waiting for work, and asking whether it has finished. Either applies the effects that are due.
#include <stdlib.h>

#include "cuda_blocks.h"

// A caller that polls leaves the CPU idle between its calls, so each prepares this many granules.
enum { PREPARED_PER_POLL = 4 };

bool poll_job(struct mark mark)
{
    bool done = job_is_done(mark);
    effects_apply();
    for (int i = 0; !done && i < PREPARED_PER_POLL && effects_prepare(); i++)
        continue;
    return done;
}

bool marks_are_done(struct marks marks)
{
    for (int i = 0; i < MAX_CONTEXT_QUEUES; i++)
        if (!poll_job(marks.all[i]))
            return false;
    return true;
}

void wait_for_job(struct mark mark)
{
    while (!poll_job(mark))
        if (!effects_prepare())
            sleep_towards(mark);
}

void wait_for_marks(struct marks marks)
{
    for (int i = 0; i < MAX_CONTEXT_QUEUES; i++)
        wait_for_job(marks.all[i]);
}

CUresult mark_list_add(struct mark_list *list, struct mark mark)
{
    if (!may_be_pending(mark))
        return CUDA_SUCCESS;
    struct mark *grown = reallocarray(list->marks, list->count + 1, sizeof *grown);
    CHECK_OR_FAIL(grown, OUT_OF_MEMORY);
    list->marks = grown;
    list->marks[list->count++] = mark;
    return CUDA_SUCCESS;
}

void mark_list_clear(struct mark_list *list)
{
    free(list->marks);
    *list = (struct mark_list){0};
}

void wait_for_mark_list(const struct mark_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        wait_for_job(list->marks[i]);
    effects_apply();
}

static CUresult list_own_work(CUcontext context, struct mark_list *list)
{
    struct marks marks = work_of_context(context);
    for (int i = 0; i < MAX_CONTEXT_QUEUES; i++)
        TRY(mark_list_add(list, marks.all[i]));
    return CUDA_SUCCESS;
}

CUresult list_work(CUcontext context, struct mark_list *list)
{
    ENTER();
    if (!is_strict())
        return list_own_work(context, list);
    FOR_EACH_OBJECT (CUcontext, other, KIND_CONTEXT) {
        if (other->active && context_covers(context, other))
            TRY(list_own_work(other, list));
    }
    return CUDA_SUCCESS;
}

static CUresult list_users(CUdeviceptr address, struct mark_list *list)
{
    ENTER();
    const struct block *block = block_containing(address);
    if (!block || block->address != address || !block->context || block->freed)
        return CUDA_SUCCESS;
    TRY(check_safe());
    CUcontext owner = primary_or_self(block->context);
    FOR_EACH_OBJECT (CUcontext, other, KIND_CONTEXT) {
        if (other->active && (context_covers(owner, other) || has_peer_access(other, owner)))
            TRY(list_own_work(other, list));
    }
    return CUDA_SUCCESS;
}

CUresult wait_before_freeing(CUdeviceptr address)
{
    if (!is_strict())
        return CUDA_SUCCESS;
    SCOPED_MARK_LIST(users);
    TRY(list_users(address, &users));
    wait_for_mark_list(&users);
    effects_catch_up();
    return CUDA_SUCCESS;
}

CUresult end_synchronize(const struct origin *scope)
{
    ENTER();
    pools_release();
    return outcome_of(scope, true);
}
