#include "keeper.h"

#include <linux/futex.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "arbiter.h"
#include "log.h"
#include "tenant.h"

enum {
    LEAST_PAUSE_NS = 30000,
    // Work may be over long before its estimate says so.
    LONGEST_PAUSE_NS = 4000000,
    // A batch that is open is sealed once the program has stopped adding to it for this long.
    SEAL_NS = 500000,
    // A process that has said nothing of its work for this long is dead or stopped.
    STALE_NS = 100000000,
};

static struct keeper {
    enum { UNSTARTED, RUNNING, STOPPED } _Atomic state;
    atomic_uint bell;
    _Atomic uint64_t wakes_at;
    struct mutex round; // held while it may be in the driver
} keeper;

uint64_t pause_until(uint64_t due, uint64_t now)
{
    uint64_t pause = due > now ? due - now : (now - due) / 8;
    return min_u64(max_u64(pause, LEAST_PAUSE_NS), LONGEST_PAUSE_NS);
}

bool peers_are_busy(const struct share *share, uint64_t since, uint64_t *overdue)
{
    const struct tenant *tenant = tenant_get();
    uint64_t now = now_ns();
    bool busy = false;
    *overdue = 0;
    for (const struct share *peer = tenant->shares; peer < tenant->shares + tenant->share_count;
         peer++) {
        const struct grant *grant = peer->parts[0].grant;
        const struct slot *slots = grant->usage->devices[peer->parts[0].device].slots;
        for (int i = 0; peer != share && i < grant_slots_used(grant); i++) {
            uint64_t due = slots[i].work_due, seen = slots[i].work_seen;
            if (!due || seen + STALE_NS < now)
                continue;
            busy = true;
            *overdue = max_u64(*overdue, seen > since ? excess(seen, due) : 0);
        }
    }
    return busy;
}

// Returns when a meter next needs looking at.
static uint64_t review(struct meter *meter, uint64_t now)
{
    uint64_t next = arbiter_report(meter, now), first_due = 0, seen = now;
    bool in_turns = arbiter_order(meter->share, now).mode >= TURN_WAIT;
    bool has_peers = tenant_get()->share_count > 1;
    uint64_t drained = 0;
    EACH_LANE (lane, meter) {
        if (!lane->first)
            continue;
        drained = max_u64(drained, max_u64(lane->due, lane->last->opened));
        if (lane->last->open)
            next = min_u64(next, max_u64(lane->returned + SEAL_NS, excess(lane->due, SEAL_NS)));
        if (!first_due || lane_first_due(lane) < first_due) {
            first_due = max_u64(lane_first_due(lane), 1);
            seen = max_u64(lane->first->seen_running, lane->first->opened);
        }
    }
    if (has_peers) {
        share_slot(meter->share, 0)->work_due = first_due;
        share_slot(meter->share, 0)->work_seen = seen;
    }
    if (!meter->in_flight)
        return next;
    if (has_peers || in_turns)
        return min_u64(next, now + pause_until(has_peers ? first_due : drained, now));
    return min_u64(next, now + REPORT_NS);
}

static uint64_t tend(struct meter *meter)
{
    LOCK(&meter->lock);
    uint64_t now = now_ns();
    EACH_LANE (lane, meter) {
        if (lane->last && lane->last->open && now >= lane->returned + SEAL_NS)
            meter_seal(lane, END_RUN);
    }
    meter_collect(meter);
    return review(meter, now_ns());
}

static uint64_t tend_all(void)
{
    LOCK(&keeper.round);
    struct tenant *tenant = tenant_get();
    uint64_t next = UINT64_MAX;
    for (unsigned i = 0; keeper.state == RUNNING && i < tenant->share_count; i++)
        if (tenant->shares[i].meter)
            next = min_u64(next, tend(tenant->shares[i].meter));
    return next;
}

static void *keep(void *unused)
{
    prctl(PR_SET_NAME, "prorata");
    prctl(PR_SET_TIMERSLACK, 1000);
    while (keeper.state == RUNNING) {
        keeper.wakes_at = UINT64_MAX; // whatever comes up during the round rings the bell
        unsigned bell = keeper.bell;
        uint64_t next = keeper.wakes_at = tend_all();
        struct timespec timeout = timespec_of(excess(next, now_ns()));
        syscall(SYS_futex, &keeper.bell, FUTEX_WAIT_PRIVATE, bell,
                next == UINT64_MAX ? NULL : &timeout);
    }
    return unused;
}

// The driver is about to be torn down. What is over by now is charged as it was measured.
static void stop(void)
{
    if (keeper.state != RUNNING)
        return;
    LOCK(&keeper.round);
    tend_all();
    keeper.state = STOPPED;
}

bool keeper_is_running(void)
{
    if (keeper.state != UNSTARTED ||
        !atomic_compare_exchange_strong(&keeper.state, &(__typeof__(+keeper.state)){UNSTARTED},
                                        RUNNING))
        return keeper.state == RUNNING;
    sigset_t all, before; // the program's signals are not for this thread
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    __typeof__(pthread_create) *create = backend_pthread_create();
    if (!create || atexit(stop) != 0 || create(&thread, NULL, keep, NULL) != 0) {
        SAY_ONCE("cannot start a thread, so this process's turns will end late");
        keeper.state = STOPPED;
    }
    sigprocmask(SIG_SETMASK, &before, NULL);
    return keeper.state == RUNNING;
}

void keeper_watch(struct meter *meter, uint64_t now)
{
    uint64_t next = review(meter, now);
    if (next + LEAST_PAUSE_NS < next || next + LEAST_PAUSE_NS >= keeper.wakes_at)
        return;
    keeper.wakes_at = next;
    keeper.bell++;
    syscall(SYS_futex, &keeper.bell, FUTEX_WAKE_PRIVATE, 1);
}

void keeper_forget(void)
{
    keeper = (struct keeper){0};
}
