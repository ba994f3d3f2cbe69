// The polling thread, which sleeps on a futex until the earliest deadline of any kernel timer.
#include "poller.h"

#include <linux/futex.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "host_clock.h"
#include "log.h"
#include "tenant.h"
#include "timeslice.h"

enum {
    MIN_POLL_NS = 30000,
    // The interval is capped because work may finish long before its estimate.
    MAX_POLL_NS = 4000000,
    // An open batch is sealed once no launch has joined it for this long.
    SEAL_NS = 500000,
    // A process that has not updated its slot for this long is dead or stopped.
    STALE_NS = 100000000,
};

enum poller_state { UNSTARTED, RUNNING, STOPPED };

static struct poller {
    _Atomic enum poller_state state;
    atomic_uint wake_futex;
    _Atomic uint64_t wakes_at;
    struct mutex poll_lock; // held while the thread may be in the driver
} poller;

uint64_t poll_interval(uint64_t due, uint64_t now)
{
    uint64_t pause = due > now ? due - now : (now - due) / 8;
    return min_u64(max_u64(pause, MIN_POLL_NS), MAX_POLL_NS);
}

bool peers_are_busy(const struct share *share, uint64_t since, uint64_t *overdue)
{
    const struct tenant *tenant = tenant_get();
    uint64_t now = host_now_ns();
    bool busy = false;
    *overdue = 0;
    for (const struct share *peer = tenant->shares; peer < tenant->shares + tenant->share_count;
         peer++) {
        if (peer == share)
            continue;
        const struct grant *grant = peer->parts[0].grant;
        const struct slot *slots = grant->usage->devices[peer->parts[0].device].slots;
        for (int i = 0; i < grant_slots_used(grant); i++) {
            uint64_t due = slots[i].work_due;
            uint64_t seen = slots[i].work_seen;
            if (!due || seen + STALE_NS < now)
                continue;
            busy = true;
            *overdue = max_u64(*overdue, seen > since ? sat_sub(seen, due) : 0);
        }
    }
    return busy;
}

// Reports on a timer, publishes its deadline to the tenant's other processes, and returns when it
// next needs polling.
static uint64_t schedule_timer(struct kernel_timer *timer, uint64_t now)
{
    uint64_t next = timeslice_report(timer, now);
    uint64_t first_due = 0;
    uint64_t seen = now;
    bool time_sliced = timeslice_state_of(timer->share, now).mode >= TIMESLICE_WAIT;
    bool has_peers = tenant_get()->share_count > 1;
    uint64_t drained = 0;
    EACH_STREAM_QUEUE (queue, timer) {
        if (!queue->first)
            continue;
        drained = max_u64(drained, max_u64(queue->due, queue->last->opened));
        if (queue->last->open)
            next = min_u64(next, max_u64(queue->returned + SEAL_NS, sat_sub(queue->due, SEAL_NS)));
        if (!first_due || queue_first_due(queue) < first_due) {
            first_due = max_u64(queue_first_due(queue), 1);
            seen = max_u64(queue->first->seen_running, queue->first->opened);
        }
    }
    if (has_peers) {
        share_slot(timer->share, 0)->work_due = first_due;
        share_slot(timer->share, 0)->work_seen = seen;
    }
    if (!timer->in_flight)
        return next;
    if (has_peers || time_sliced)
        return min_u64(next, now + poll_interval(has_peers ? first_due : drained, now));
    return min_u64(next, now + REPORT_NS);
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
    return schedule_timer(timer, host_now_ns());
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
    poll_all();
    poller.state = STOPPED;
}

bool poller_ensure_running(void)
{
    enum poller_state expected = UNSTARTED;
    if (poller.state != UNSTARTED ||
        !atomic_compare_exchange_strong(&poller.state, &expected, RUNNING))
        return poller.state == RUNNING;
    sigset_t all;
    sigset_t before; // the thread must not receive the application's signals
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    __typeof__(pthread_create) *create = backend_pthread_create();
    if (!create || atexit(stop_at_exit) != 0 || create(&thread, NULL, poller_main, NULL) != 0) {
        LOG_ONCE("cannot start a background thread, so this process's time slices will end late; "
                 "check its limit on threads");
        poller.state = STOPPED;
    }
    sigprocmask(SIG_SETMASK, &before, NULL);
    return poller.state == RUNNING;
}

void poller_schedule(struct kernel_timer *timer, uint64_t now)
{
    uint64_t next = schedule_timer(timer, now);
    if (sat_add(next, MIN_POLL_NS) >= poller.wakes_at)
        return;
    poller.wakes_at = next;
    poller.wake_futex++;
    syscall(SYS_futex, &poller.wake_futex, FUTEX_WAKE_PRIVATE, 1);
}

void poller_reset_after_fork(void)
{
    poller = (struct poller){0};
}
