#include "call_gate.h"

#include <linux/futex.h>
#include <sys/syscall.h>

#include "core/swappable.h"
#include "mover.h"
#include "waiting.h"

// How long the mover gives blocked threads to pass, so that a swap-in is never in vain.
enum { HANDOVER_POLL_NS = 50000, HANDOVER_POLLS = 2000 };

static struct gate {
    _Atomic enum gate_state state;
    atomic_uint inside, blocked, paused;
    atomic_uint changes; // a futex
    atomic_uint failures;
    _Atomic CUresult error; // of the latest
} gate;

static THREAD_LOCAL struct {
    unsigned depth;
    bool is_inside, is_paused;
    CUresult refusal; // of a paused launch
} caller;

static bool try_step_in(void)
{
    if (caller.is_inside)
        return true;
    gate.inside++;
    enum gate_state state = gate.state;
    if (state == GATE_AJAR && atomic_compare_exchange_strong(&gate.state, &state, GATE_OPEN))
        mover_notify();
    caller.is_inside = state != GATE_CLOSED;
    if (!caller.is_inside)
        gate.inside--;
    return caller.is_inside;
}

static CUresult wait_to_step_in(void)
{
    unsigned failures = gate.failures;
    gate.blocked++;
    SCOPED_WAIT(wait);
    for (unsigned changes = gate.changes; !try_step_in() && failures == gate.failures;
         changes = gate.changes)
        wait_on_futex(&wait, &gate.changes, changes);
    gate.blocked--;
    return caller.is_inside ? CUDA_SUCCESS : gate.error;
}

CUresult call_gate_step_in(void)
{
    return try_step_in() ? CUDA_SUCCESS : wait_to_step_in();
}

void call_gate_step_out(void)
{
    if (caller.is_inside)
        gate.inside--;
    caller.is_inside = false;
}

CUresult call_gate_enter(void)
{
    TRY(call_gate_step_in());
    caller.depth++;
    caller.refusal = CUDA_SUCCESS;
    return CUDA_SUCCESS;
}

void call_gate_leave(void)
{
    if (--caller.depth == 0)
        call_gate_step_out();
}

void call_gate_pause(void)
{
    if (!caller.is_paused)
        gate.paused++;
    caller.is_paused = true;
    call_gate_step_out();
}

bool call_gate_try_resume(void)
{
    if (!caller.is_paused)
        return true;
    if (!caller.refusal && !try_step_in())
        return false;
    gate.paused--;
    caller.is_paused = false;
    return true;
}

void call_gate_resume(void)
{
    caller.refusal = call_gate_step_in();
}

int call_gate_refusal(void)
{
    return (int)caller.refusal;
}

static void wake_blocked(void)
{
    gate.changes++;
    if (gate.blocked)
        syscall(SYS_futex, &gate.changes, FUTEX_WAKE, INT_MAX);
}

enum gate_state call_gate_state(void)
{
    return gate.state;
}

bool call_gate_close(void)
{
    return atomic_exchange(&gate.state, GATE_CLOSED) != GATE_OPEN;
}

bool call_gate_close_if_ajar(void)
{
    return atomic_compare_exchange_strong(&gate.state, &(enum gate_state){GATE_AJAR}, GATE_CLOSED);
}

void call_gate_set_ajar(void)
{
    gate.state = GATE_AJAR;
    wake_blocked();
    for (int polls = 0; gate.blocked && polls < HANDOVER_POLLS; polls++)
        nanosleep(&(struct timespec){.tv_nsec = HANDOVER_POLL_NS}, NULL);
}

bool call_gate_is_empty(void)
{
    return !gate.inside;
}

bool call_gate_has_paused_launch(void)
{
    return gate.paused;
}

void call_gate_fail(CUresult error)
{
    gate.error = error;
    gate.failures++;
    wake_blocked();
}

// A forked child cannot use its parent's contexts, which the driver will tell it.
static void reset_after_fork(void)
{
    gate = (struct gate){0};
    caller = (__typeof__(caller)){0};
}

__attribute__((constructor)) static void register_fork_handler(void)
{
    on_fork_in_child(reset_after_fork);
}
