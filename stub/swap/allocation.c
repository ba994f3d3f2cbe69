#include "allocation.h"

#include "call_gate.h"
#include "chunks.h"
#include "cuda/admit.h"
#include "mover.h"
#include "waiting.h"

enum { GPU_FULL_RETRY_NS = 20000000 };

bool allocation_may_swap(void)
{
    return mover_is_running() && own_process()->problem != PROBLEM_DIRECT_ACCESS;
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
                             create_chunks *create, void *request, bool *is_gpu_full)
{
    uint64_t total = bytes + padding;
    uint64_t dropped = 0;
    TRY(admit(share, bytes, NVML_WHILE_RESIDENT));
    share_force_charge(share, padding, NVML_WHILE_RESIDENT);
    own_swap_slot(share)->swappable += total;
    CUresult result = await_residency(share, total);
    if (result == CUDA_SUCCESS) {
        SCOPED_MUTEX(&chunks_lock);
        result = create(request, &dropped);
        if (result == CUDA_SUCCESS)
            return result;
        residency_give_back(share, total - dropped);
        *is_gpu_full = result == CUDA_ERROR_OUT_OF_MEMORY;
    }
    own_swap_slot(share)->swappable -= total - dropped;
    share_credit(share, total - dropped, NVML_WHILE_RESIDENT);
    return result;
}

CUresult allocate_swappable(struct share *share, uint64_t bytes, uint64_t padding,
                            create_chunks *create, void *request)
{
    bool is_gpu_full = false;
    CUresult result = try_allocate(share, bytes, padding, create, request, &is_gpu_full);
    if (is_gpu_full) {
        // The driver has yet to take back another's memory, or an unmanaged process has it.
        SCOPED_WAIT(wait);
        own_process()->problem = PROBLEM_GPU_FULL;
        while (is_gpu_full) {
            is_gpu_full = false;
            call_gate_step_out();
            nanosleep(&(struct timespec){.tv_nsec = GPU_FULL_RETRY_NS}, NULL);
            wait_refresh(&wait);
            result = call_gate_step_in();
            if (result == CUDA_SUCCESS)
                result = try_allocate(share, bytes, padding, create, request, &is_gpu_full);
        }
        atomic_compare_exchange_strong(&own_process()->problem, &(uint32_t){PROBLEM_GPU_FULL},
                                       PROBLEM_NONE);
    }
    mover_notify();
    return result;
}
