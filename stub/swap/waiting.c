#include "waiting.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/syscall.h>

#include "core/host_clock.h"
#include "link.h"
#include "log.h"
#include "mover.h"

enum { REFRESH_NS = 100000000 };
static const uint64_t explain_after_ns = 10000000000;

static spinlock lock; // guards changes to `waiters` and to the process's `waiting_at`
static atomic_uint waiters;

// Adds the time since the last refresh to the total, so that threads which wait together count
// once.
static void refresh(int change)
{
    SCOPED_SPINLOCK(&lock);
    uint64_t now = host_now_ns();
    waiters += (unsigned)change;
    uint64_t last = atomic_exchange(&own_process()->waiting_at, waiters ? now : 0);
    if (last)
        own_grant()->swap_usage->totals.wait_ns += sat_sub(now, last);
}

struct blocked_call wait_begin(void)
{
    refresh(1);
    mover_report();
    return (struct blocked_call){host_now_ns()};
}

void wait_end(const struct blocked_call *wait)
{
    (void)wait;
    refresh(-1);
    mover_report();
}

void wait_refresh(const struct blocked_call *wait)
{
    refresh(0);
    if (host_now_ns() - wait->began < explain_after_ns)
        return;
    if (!link_is_up())
        LOG_ONCE("waiting for the hypervisor, which is not running; a swappable tenant needs it to "
                 "get GPU memory");
    else if (own_process()->problem == PROBLEM_GPU_FULL)
        LOG_ONCE("waiting for GPU memory that a process outside the swap region has taken; see "
                 "\"prorata status\" on the host");
    else
        LOG_ONCE("waiting for other tenants to be swapped out; see \"prorata status\" on the host");
}

void wait_on_futex(const struct blocked_call *wait, const atomic_uint *futex, unsigned value)
{
    int saved_errno = errno;
    syscall(SYS_futex, futex, FUTEX_WAIT, value, &(struct timespec){.tv_nsec = REFRESH_NS});
    errno = saved_errno;
    wait_refresh(wait);
}

bool wait_on_limits(bool (*is_over)(void *), void *argument)
{
    struct grant *grant = own_grant();
    SCOPED_WAIT(wait);
    while (true) {
        unsigned generation = grant->limits->generation;
        grant_reap(grant, REFRESH_NS / 10);
        if (!grant_active(grant) || is_over(argument))
            return grant_active(grant);
        wait_on_futex(&wait, &grant->limits->generation, generation);
    }
}

bool any_is_waiting(void)
{
    return waiters;
}

static void reset_after_fork(void)
{
    lock = false;
    waiters = 0;
}

__attribute__((constructor)) static void register_fork_handler(void)
{
    on_fork_in_child(reset_after_fork);
}
