#include "allocation.h"

#include "call_gate.h"
#include "chunks.h"
#include "cuda/admit.h"
#include "direct_access.h"
#include "mover.h"
#include "waiting.h"

enum { GPU_FULL_RETRY_NS = 20000000 };

bool allocation_may_swap(void)
{
    return mover_is_running() && !direct_access_was_seen_lately();
}

static bool covers_all(void *share)
{
    return residency_covers_all(share);
}

static CUresult await_residency(struct share *share, uint64_t bytes)
{
    while (!residency_take(share, bytes)) {
        call_gate_step_out();
        if (!wait_on_limits(covers_all, share))
            return report_out_of_memory(share, bytes);
        TRY(call_gate_step_in());
    }
    return CUDA_SUCCESS;
}

// A chunk credits its own bytes when it is dropped, so only the rest is credited here.
static CUresult try_allocate(struct share *share, uint64_t bytes, uint64_t padding,
                             create_chunks *create, void *request)
{
    uint64_t total = bytes + padding;
    uint64_t made = 0;
    TRY(admit(share, bytes, NVML_WHILE_RESIDENT));
    share_force_charge(share, padding, NVML_WHILE_RESIDENT);
    own_swap_slot(share)->swappable += total;
    CUresult result = await_residency(share, total);
    if (result == CUDA_SUCCESS) {
        SCOPED_MUTEX(&chunks_lock);
        result = create(request, &made);
        if (result == CUDA_SUCCESS)
            return result;
        residency_give_back(share, total - made);
    }
    own_swap_slot(share)->swappable -= total - made;
    share_credit(share, total - made, NVML_WHILE_RESIDENT);
    return result;
}

CUresult allocate_swappable(struct share *share, uint64_t bytes, uint64_t padding,
                            create_chunks *create, void *request)
{
    CUresult result = try_allocate(share, bytes, padding, create, request);
    if (result == GPU_IS_FULL) {
        // The driver has yet to take back another's memory, or an unmanaged process has it.
        SCOPED_WAIT(wait);
        own_process()->problem = PROBLEM_GPU_FULL;
        while (result == GPU_IS_FULL) {
            call_gate_step_out();
            nanosleep(&(struct timespec){.tv_nsec = GPU_FULL_RETRY_NS}, NULL);
            wait_refresh(&wait);
            result = call_gate_step_in();
            if (result == CUDA_SUCCESS)
                result = try_allocate(share, bytes, padding, create, request);
        }
        atomic_compare_exchange_strong(&own_process()->problem, &(uint32_t){PROBLEM_GPU_FULL},
                                       PROBLEM_NONE);
    }
    mover_notify();
    return result;
}
