#include "swap_out.h"

#include "activity.h"
#include "call_gate.h"
#include "chunks.h"
#include "contexts.h"
#include "core/backend.h"
#include "core/host_clock.h"
#include "core/swappable.h"
#include "direct_access.h"
#include "image.h"
#include "link.h"
#include "log.h"
#include "mover.h"
#include "swap_in.h"
#include "transfer.h"
#include "waiting.h"

enum {
    CAPTURE_RETRY_NS = 2000000,
    BUSY_RETRY_NS = 100000000,
    FAILURE_RETRY_NS = 1000000000,
    FIRST_DRAIN_TIMEOUT_NS = 2000000000,
};
static const uint64_t copy_when_idle_ns = 5000000000;

// A kernel may be waiting for a call that the gate has blocked, so a drain is given up in time. The
// timeout then doubles, so that the longest kernel is outlasted in the end.
static uint64_t drain_timeout_ns = FIRST_DRAIN_TIMEOUT_NS;
static uint64_t retry_at;

static void set_problem(enum swap_problem problem)
{
    if (atomic_exchange(&own_process()->problem, problem) != problem)
        link_report();
}

static uint64_t retry_later(enum swap_problem problem, uint64_t delay_ns)
{
    set_problem(problem);
    retry_at = host_now_ns() + delay_ns;
    return delay_ns;
}

static uint64_t note_failure(CUresult error)
{
    LOG_ONCE("cannot copy GPU memory to the host (CUDA error %d), so it stays on the GPU", error);
    return retry_later(PROBLEM_COPY_FAILED, FAILURE_RETRY_NS);
}

static uint64_t grow_image(void)
{
    if (image_prepare(chunks_bytes()))
        return 0;
    return link_is_up() ? retry_later(PROBLEM_NO_HOST_MEMORY, FAILURE_RETRY_NS) : BUSY_RETRY_NS;
}

bool swap_out_may_come(void)
{
    return chunks_bytes() && own_grant()->swap_limits->flags & SWAP_OVERSUBSCRIBED &&
           grant_active(own_grant());
}

static bool stays_idle(void)
{
    return call_gate_state() != GATE_OPEN && !any_is_waiting() &&
           !residency_is_exceeded_anywhere() && !mover_is_exiting();
}

uint64_t swap_out_prepare(void)
{
    if (host_now_ns() < retry_at)
        return sat_sub(retry_at, host_now_ns());
    if (!image_is_ready(chunks_bytes()))
        return grow_image();
    uint64_t idle_ns = activity_idle_ns();
    if (!idle_ns || own_process()->flags & PROCESS_COPIED)
        return UINT64_MAX;
    if (idle_ns < copy_when_idle_ns)
        return copy_when_idle_ns - idle_ns;
    if (direct_access_is_seen())
        return UINT64_MAX;
    CUresult result = transfer_copy_out(stays_idle);
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY)
        return note_failure(result);
    if (!transfer_is_copied())
        return BUSY_RETRY_NS;
    set_process_flag(PROCESS_COPIED, true);
    set_problem(PROBLEM_NONE);
    link_report();
    return UINT64_MAX;
}

// All memory is resident. From now on none is swappable.
static void keep_all_resident(void)
{
    SCOPED_MUTEX(&chunks_lock);
    while (first_chunk) {
        unswappable_add(first_chunk->share, first_chunk->bytes);
        chunk_fix(first_chunk);
    }
    link_report();
}

// Once a grant has ended, nothing could swap its tenant in again. While the process exits, the
// driver may be torn down, unless a call of its own is blocked, which may have to wait for other
// tenants.
static bool is_needed(void)
{
    return grant_active(own_grant()) && residency_is_exceeded_anywhere() &&
           (!mover_is_exiting() || any_is_waiting());
}

// After a kernel has faulted, neither we nor the application can ever read the memory again. A
// notebook may still stay open for days.
static uint64_t release_after_fault(CUresult fault)
{
    LOG_ONCE("a kernel has failed (CUDA error %d), so this process's GPU memory is lost, and has "
             "been released for other tenants; restart the process",
             fault);
    transfer_abandon();
    swap_in_note_fault(fault);
    set_problem(PROBLEM_NONE);
    link_report();
    return 0;
}

static uint64_t note_not_drained(CUresult result)
{
    if (contexts_have_all_faulted(result) && !direct_access_is_seen())
        return release_after_fault(result);
    if (result != CUDA_ERROR_NOT_READY)
        return note_failure(result);
    if (!is_needed() || backend_any_capture())
        return CAPTURE_RETRY_NS;
    drain_timeout_ns *= 2;
    return retry_later(PROBLEM_BUSY, BUSY_RETRY_NS);
}

static uint64_t evict(void)
{
    bool was_resident = !chunks_any_swapped();
    if (was_resident && direct_access_is_seen()) {
        keep_all_resident();
        return UINT64_MAX;
    }
    // The memory may have grown until the gate closed.
    while (!image_is_ready(chunks_bytes())) {
        uint64_t delay_ns = grow_image();
        if (delay_ns)
            return delay_ns;
    }
    CUresult result = transfer_evict();
    if (was_resident && chunks_any_swapped())
        own_grant()->swap_usage->totals.swap_outs++;
    if (result != CUDA_SUCCESS)
        return note_failure(result);
    set_problem(PROBLEM_NONE);
    return 0;
}

uint64_t swap_out_step(void)
{
    if (!is_needed()) {
        drain_timeout_ns = FIRST_DRAIN_TIMEOUT_NS;
        if (own_process()->problem == PROBLEM_BUSY)
            set_problem(PROBLEM_NONE);
        return UINT64_MAX;
    }
    if (host_now_ns() < retry_at)
        return sat_sub(retry_at, host_now_ns());
    if (!image_is_ready(chunks_bytes()))
        return grow_image(); // the application goes on meanwhile
    if (backend_any_capture())
        return CAPTURE_RETRY_NS;
    CUresult result = activity_drain(drain_timeout_ns, is_needed);
    return result == CUDA_SUCCESS ? evict() : note_not_drained(result);
}
