// The polling thread, which sleeps on a futex until the earliest deadline of any kernel timer.
#include "poller.h"

#include <linux/futex.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "backlog.h"
#include "host_clock.h"
#include "log.h"
#include "run_queue.h"
#include "tenant.h"
#include "thread.h"
#include "timeslice.h"

// An open batch is sealed once no launch has joined it for this long.
enum { SEAL_NS = 200000 };

enum poller_state { UNSTARTED, RUNNING, STOPPED };

static struct poller {
    _Atomic enum poller_state state;
    atomic_uint wake_futex;
    _Atomic uint64_t wakes_at;
    struct mutex poll_lock; // held while the thread may be in the driver
} poller;

// A batch that is sealed after its work has ended looks longer than it was. So this is well before
// it is due.
static uint64_t seal_at(const struct stream_queue *queue)
{
    return queue->returned + max_u64(SEAL_NS, sat_sub(queue->due, queue->returned) / 4);
}

// Returns when a timer's work in flight next needs polling.
static uint64_t next_poll(const struct kernel_timer *timer, const struct regime *regime,
                          uint64_t now)
{
    uint64_t next = UINT64_MAX, first_due = UINT64_MAX, drained = 0;
    EACH_STREAM_QUEUE (queue, timer) {
        if (!queue->first)
            continue;
        uint64_t next_end = backlog_next_end(queue);
        first_due = min_u64(first_due, next_end);
        drained = max_u64(drained,
                          queue->unmeasured ? next_end : max_u64(queue->due, queue->last->opened));
        if (queue->last->open)
            next = min_u64(next, seal_at(queue));
    }
    if (tenant_get()->share_count > 1 && !regime->uncontended) // its ranks watch each other
        return min_u64(next, now + poll_interval(first_due, now));
    bool is_awaited = regime->mode == TIMESLICE_WAIT || run_queue_has_waiters(timer->share);
    if (is_awaited && drained > now + HANDOVER_NS)
        return min_u64(next, now + poll_interval(drained - HANDOVER_NS, now));
    if (is_awaited)
        return min_u64(next, now + poll_interval(drained, now));
    if (regime->mode == TIMESLICE_RUN)
        return min_u64(next, now + poll_interval(drained + timeslice_grace(timer), now));
    // Should the process die, its work is charged up to about the last poll.
    return min_u64(next,
                   now + (regime->rationed || regime->has_siblings ? MAX_POLL_NS : REPORT_NS));
}

// Passes a timer's state on, and returns when it next needs polling.
static uint64_t announce(struct kernel_timer *timer, const struct regime *regime, uint64_t now)
{
    run_queue_publish(timer, regime, now);
    uint64_t next = timeslice_report(timer, regime->mode, now);
    if (timer->in_flight)
        return min_u64(next, next_poll(timer, regime, now));
    uint64_t grace_ends = timer->idle_since + timeslice_grace(timer);
    return now < grace_ends && (regime->mode == TIMESLICE_RUN || regime->has_siblings)
               ? min_u64(next, grace_ends)
               : next;
}

static uint64_t poll_timer(struct kernel_timer *timer)
{
    SCOPED_MUTEX(&timer->lock);
    uint64_t now = host_now_ns();
    EACH_STREAM_QUEUE (queue, timer) {
        if (queue->last && queue->last->open && now >= queue->returned + SEAL_NS)
            timer_seal(queue, END_BURST);
    }
    timer_collect(timer);
    now = host_now_ns();
    struct regime regime = regime_of(timer->share, now);
    return announce(timer, &regime, now);
}

static uint64_t poll_all(void)
{
    SCOPED_MUTEX(&poller.poll_lock);
    struct tenant *tenant = tenant_get();
    uint64_t next = UINT64_MAX;
    for (unsigned i = 0; poller.state == RUNNING && i < tenant->share_count; i++)
        if (tenant->shares[i].timer)
            next = min_u64(next, poll_timer(tenant->shares[i].timer));
    return next;
}

static void *poller_main(void *unused)
{
    prctl(PR_SET_NAME, "prorata");
    prctl(PR_SET_TIMERSLACK, 1000);
    while (poller.state == RUNNING) {
        poller.wakes_at = UINT64_MAX; // so that any deadline set during the poll wakes us again
        unsigned wake_futex = poller.wake_futex;
        uint64_t next = poll_all();
        poller.wakes_at = next;
        struct timespec timeout = timespec_of(sat_sub(next, host_now_ns()));
        syscall(SYS_futex, &poller.wake_futex, FUTEX_WAIT_PRIVATE, wake_futex,
                next == UINT64_MAX ? NULL : &timeout);
    }
    return unused;
}

// Runs before the driver is torn down. Work that has finished by now is charged as measured.
static void stop_at_exit(void)
{
    if (poller.state != RUNNING)
        return;
    SCOPED_MUTEX(&poller.poll_lock);
    const struct tenant *tenant = tenant_get();
    for (unsigned i = 0; i < tenant->share_count; i++)
        if (tenant->shares[i].timer)
            tenant->shares[i].timer->is_exiting = true;
    poll_all();
    poller.state = STOPPED;
}

// Starts the thread on the first call, and reports whether it is running.
static bool ensure_running(void)
{
    enum poller_state expected = UNSTARTED;
    if (poller.state != UNSTARTED ||
        !atomic_compare_exchange_strong(&poller.state, &expected, RUNNING))
        return poller.state == RUNNING;
    if (atexit(stop_at_exit) != 0 || !start_thread(poller_main)) {
        LOG_ONCE("cannot start a background thread, so this process's time slices will end late; "
                 "check its limit on threads");
        poller.state = STOPPED;
    }
    return poller.state == RUNNING;
}

void poller_follow_regime(struct kernel_timer *timer, const struct regime *regime)
{
    bool polled = (!regime->uncontended || regime->has_siblings) && ensure_running();
    if (timer->polled && !polled) {
        timer_seal_all(timer);
        run_queue_withdraw(timer);
    }
    timer->polled = polled;
}

void poller_update(struct kernel_timer *timer, const struct regime *regime, uint64_t now)
{
    poller_follow_regime(timer, regime);
    uint64_t next = announce(timer, regime, now);
    if (!timer->polled || sat_add(next, MIN_POLL_NS) >= poller.wakes_at)
        return;
    poller.wakes_at = next;
    poller.wake_futex++;
    syscall(SYS_futex, &poller.wake_futex, FUTEX_WAKE_PRIVATE, 1);
}

void poller_reset_after_fork(void)
{
    poller = (struct poller){0};
}
