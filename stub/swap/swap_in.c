#include "swap_in.h"

#include "activity.h"
#include "call_gate.h"
#include "chunks.h"
#include "link.h"
#include "log.h"
#include "transfer.h"
#include "waiting.h"

enum { GPU_FULL_RETRY_NS = 10000000, ROOM_RETRY_NS = 100000000 };

static uint32_t obeyed_order;
static CUresult fault;

void swap_in_start(void)
{
    obeyed_order = own_grant()->swap_limits->swap_in_order;
}

void swap_in_note_fault(CUresult error)
{
    fault = error;
}

bool swap_in_is_wanted(void)
{
    return chunks_any_swapped() &&
           (any_is_waiting() || obeyed_order != own_grant()->swap_limits->swap_in_order);
}

// The memory stays swapped out, and the next call tries again.
static void fail(CUresult error)
{
    call_gate_fail(error);
    swap_in_start();
}

static CUresult restore(void)
{
    set_process_flag(PROCESS_SWAPPING_IN, true);
    CUresult result = transfer_restore();
    if (result == CUDA_SUCCESS)
        own_grant()->swap_usage->totals.swap_ins++;
    set_process_flag(PROCESS_SWAPPING_IN, false);
    return result;
}

uint64_t swap_in_step(void)
{
    if (!chunks_any_swapped())
        swap_in_start();
    if (!swap_in_is_wanted())
        return UINT64_MAX;
    if (transfer_has_abandoned_any()) {
        fail(fault);
        return ROOM_RETRY_NS;
    }
    if (!grant_active(own_grant())) {
        LOG_ONCE("grant %.16s has ended while this process was swapped out, so its GPU memory "
                 "cannot be brought back",
                 own_grant()->limits->id);
        fail(CUDA_ERROR_OUT_OF_MEMORY);
        return ROOM_RETRY_NS;
    }
    grant_reap(own_grant(), 0);
    CUresult result = restore();
    if (result == CUDA_ERROR_NOT_READY)
        return ROOM_RETRY_NS;
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
        own_process()->problem = PROBLEM_GPU_FULL;
        return GPU_FULL_RETRY_NS;
    }
    own_process()->problem = result == CUDA_SUCCESS ? PROBLEM_NONE : PROBLEM_COPY_FAILED;
    if (result == CUDA_SUCCESS) {
        activity_restart_idle_time();
        set_process_flag(PROCESS_COPIED, transfer_is_copied());
    } else {
        LOG_ONCE("cannot swap GPU memory back in (CUDA error %d), so calls that need it return "
                 "that error",
                 result);
        fail(result);
    }
    swap_in_start();
    link_report();
    return ROOM_RETRY_NS;
}
