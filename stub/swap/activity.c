#include "activity.h"

#include "call_gate.h"
#include "contexts.h"
#include "core/backend.h"
#include "core/host_clock.h"
#include "link.h"
#include "residency.h"
#include "transfer.h"

enum { WATCH_NS = 50000000, DRAIN_POLL_NS = 200000 };

// Each phase but the first lasts only while the gate stays ajar or closed.
static enum { ACTIVE, NO_CALLS, WORK_MARKED, DRAINED } phase;
static uint64_t next_step_at, drained_at;

static void note_active(void)
{
    if (phase == DRAINED) {
        set_process_flag(PROCESS_COPIED, false);
        own_process()->idle_since = 0;
        transfer_discard_copies();
        link_report();
    }
    phase = ACTIVE;
}

static void note_drained(void)
{
    phase = DRAINED;
    drained_at = host_now_ns();
    own_process()->idle_since = drained_at;
    link_report();
}

void activity_update(void)
{
    if (call_gate_state() == GATE_OPEN)
        note_active();
}

// The gate is closed. Marking the work would invalidate a capture.
static CUresult mark_work(void)
{
    if (!call_gate_is_empty() || backend_any_capture())
        return CUDA_ERROR_NOT_READY;
    TRY(contexts_mark_work());
    phase = WORK_MARKED;
    return CUDA_SUCCESS;
}

uint64_t activity_watch(void)
{
    uint64_t now = host_now_ns();
    if (phase == DRAINED || now < next_step_at)
        return phase == DRAINED ? UINT64_MAX : next_step_at - now;
    next_step_at = now + WATCH_NS;
    // A throttled tenant wants the GPU, and a paused one cannot have it.
    if (call_gate_has_paused_launch() && !own_grant()->limits->frozen)
        return WATCH_NS;
    if (phase == ACTIVE) {
        call_gate_set_ajar();
        phase = NO_CALLS;
    } else if (phase == NO_CALLS && call_gate_close_if_ajar()) {
        mark_work();
        call_gate_set_ajar();
    }
    if (phase == WORK_MARKED && contexts_query_marks() == CUDA_SUCCESS)
        note_drained();
    return WATCH_NS;
}

uint64_t activity_idle_ns(void)
{
    return phase == DRAINED ? host_now_ns() - drained_at + 1 : 0;
}

void activity_restart_idle_time(void)
{
    note_drained();
}

CUresult activity_drain(uint64_t timeout_ns, bool (*is_needed)(void))
{
    if (!call_gate_close())
        note_active();
    uint64_t deadline = host_now_ns() + timeout_ns;
    while (phase != DRAINED) {
        CUresult result = phase == WORK_MARKED ? CUDA_SUCCESS : mark_work();
        if (result == CUDA_SUCCESS)
            result = contexts_query_marks();
        if (result == CUDA_SUCCESS)
            note_drained();
        else if (result != CUDA_ERROR_NOT_READY || backend_any_capture() ||
                 host_now_ns() > deadline || !is_needed())
            return result;
        else
            nanosleep(&(struct timespec){.tv_nsec = DRAIN_POLL_NS}, NULL);
    }
    return CUDA_SUCCESS;
}
