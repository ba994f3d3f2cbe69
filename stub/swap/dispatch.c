// What happens before and after each call of the application, by the kind of its function.
#include "call_gate.h"
#include "captures.h"
#include "contexts.h"
#include "core/swappable.h"
#include "functions.h"
#include "unswappable.h"

// The error of the thread's current call, if that was refused before it began.
static THREAD_LOCAL CUresult refusal;

static CUresult refuse(void)
{
    return refusal;
}

static bool is_passive(enum call_kind kind)
{
    return kind == CALL_PASSIVE || kind == CALL_CLOSES_STREAM || kind == CALL_CLOSES_CONTEXT;
}

static CUresult begin_call(enum call_kind kind)
{
    if (kind == CALL_BEGINS_CAPTURE)
        return captures_enter_to_begin();
    if (!is_passive(kind))
        TRY(call_gate_enter());
    if (kind == CALL_OPENS_CONTEXT || kind == CALL_CLOSES_CONTEXT)
        lock_mutex(&contexts_lock);
    return CUDA_SUCCESS;
}

static void end_call(enum call_kind kind)
{
    if (kind == CALL_CLOSES_CONTEXT)
        contexts_drop_inactive();
    if (kind == CALL_OPENS_CONTEXT || kind == CALL_CLOSES_CONTEXT)
        unlock_mutex(&contexts_lock);
    if (kind == CALL_BEGINS_CAPTURE)
        captures_finish_beginning();
    if (kind == CALL_ENDS_CAPTURE || kind == CALL_CLOSES_STREAM || kind == CALL_CLOSES_CONTEXT)
        captures_settle();
    if (!is_passive(kind))
        call_gate_leave();
}

void *thunk_enter(unsigned index)
{
    const struct function *function = &functions[index];
    refusal = function->target || function_resolve(index) ? begin_call(function->kind)
                                                          : CUDA_ERROR_NOT_FOUND;
    return refusal ? (void *)refuse : function->target;
}

bool thunk_leave(unsigned index, CUresult result)
{
    if (refusal) {
        refusal = CUDA_SUCCESS;
        return false;
    }
    end_call(functions[index].kind);
    // The call waits here, where it holds no lock that would keep the process from being swapped.
    return unswappable_ran_short() && unswappable_await_room(result == CUDA_ERROR_OUT_OF_MEMORY);
}
