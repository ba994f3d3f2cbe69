#include "captures.h"

#include "call_gate.h"
#include "core/backend.h"
#include "linear.h"
#include "mover.h"
#include "waiting.h"

enum { POLL_NS = 100000 };

static spinlock lock; // guards increments of `beginning`, and the process's hold on its limit
static atomic_uint beginning, excluders;

static bool try_begin(void)
{
    SCOPED_SPINLOCK(&lock);
    bool holds = residency_hold_limit();
    beginning += holds;
    return holds;
}

static bool is_unlimited(void *unused)
{
    (void)unused;
    if (residency_is_unlimited())
        return true;
    if (!(atomic_fetch_or(&own_process()->flags, PROCESS_WANTS_LIMIT) & PROCESS_WANTS_LIMIT))
        mover_report();
    return false;
}

CUresult captures_enter_to_begin(void)
{
    if (!mover_is_running()) // so cuInit has not succeeded
        return CUDA_ERROR_NOT_INITIALIZED;
    TRY(call_gate_enter());
    while (!try_begin()) {
        call_gate_leave();
        bool is_active = wait_on_limits(is_unlimited, NULL);
        CUresult result = is_active ? call_gate_enter() : CUDA_ERROR_OUT_OF_MEMORY;
        set_process_flag(PROCESS_WANTS_LIMIT, false);
        TRY(result);
    }
    while (excluders)
        nanosleep(&(struct timespec){.tv_nsec = POLL_NS}, NULL);
    return CUDA_SUCCESS;
}

static bool release_if_none_open(void)
{
    SCOPED_SPINLOCK(&lock);
    if (beginning || backend_any_capture() || !(own_process()->flags & PROCESS_HOLDS_LIMIT))
        return false;
    residency_release_limit();
    return true;
}

void captures_finish_beginning(void)
{
    beginning--;
    captures_settle();
}

void captures_settle(void)
{
    if (!mover_is_running() || !release_if_none_open())
        return;
    if (!residency_is_unlimited()) // the hypervisor is waiting for this
        mover_report();
    linear_finish_frees();
}

bool captures_exclude(void)
{
    excluders++;
    if (!beginning && !backend_any_capture())
        return true;
    captures_allow();
    return false;
}

void captures_allow(void)
{
    excluders--;
}
