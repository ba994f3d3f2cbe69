#include "gate.h"

#include <errno.h>

#include "arbiter.h"
#include "budget.h"
#include "keeper.h"

enum {
    // The most work that a stream may have in flight outside a turn. Even a free tenant is bounded,
    // as what it has queued cannot be taken back when a rival or a limit arrives.
    FREE_WINDOW_NS = 250000000,
    WATCHED_WINDOW_NS = 50000000,
    RANK_WINDOW_NS = 4000000, // so that the ranks of a capped tenant stop at about the same place
    WATCHED_LAUNCHES = 256,
    LANE_BATCHES = 48,
    NARROW_WINDOW_NS = 1000000,
    LONG_WORK_NS = 10000000,
    // A free tenant has one launch timed in about so much work, and at least one in so many.
    SAMPLE_NS = 25000000,
    SAMPLE_LAUNCHES = 1024,
    LEAST_BATCH_NS = 200000,
    LARGEST_BATCH_NS = 2000000,
    // A launch that waits for room wakes when this much is left, at the latest.
    REFILL_NS = 300000,
    // Work this much overdue may be waiting for a launch that is being held back.
    STUCK_NS = 1000000000,
    PEER_STUCK_NS = 250000,
    MOST_STEPPING_NS = 100000000,
    MOST_DELAYED_NS = 500000000,
    LONGEST_SLEEP_NS = 25000000,
};

THREAD_LOCAL struct pass pass;

static bool is_frozen(const struct tenant *tenant)
{
    for (const struct grant *grant = tenant->grants; grant < tenant->grants + tenant->grant_count;
         grant++)
        if (grant->limits->frozen && grant_active(grant))
            return true;
    return false;
}

static bool is_free(const struct tenant *tenant, uint64_t now)
{
    for (const struct share *share = tenant->shares; share < tenant->shares + tenant->share_count;
         share++)
        if (budget_limit(share) || arbiter_order(share, now).mode != TURN_FREE)
            return false;
    return !is_frozen(tenant);
}

// One launch's wait.
struct wait {
    struct meter *meter;
    gpu_context context;
    uint64_t now, window;
    bool free, for_turn;
};

// A kernel on another of the tenant's devices may be waiting for one that is held back here, as
// those of NCCL do, and would keep its device busy all the while. So as long as work there is
// overdue, launches go ahead here, one at a time and charged as ever.
static bool may_step(struct meter *meter, uint64_t now, uint64_t *pause)
{
    uint64_t overdue, stepping = meter->stepping_since ? now - meter->stepping_since : 0;
    if (stepping > MOST_STEPPING_NS || !peers_are_busy(meter->share, meter->idle_since, &overdue))
        return false;
    *pause = min_u64(*pause, PEER_STUCK_NS / 2 + stepping / 8);
    if (meter->in_flight || overdue < PEER_STUCK_NS + stepping / 4)
        return false;
    meter->stepping_since = now - stepping;
    return true;
}

static uint64_t window_of(const struct share *share, struct order order)
{
    if (order.mode == TURN_GO)
        return order.window;
    return tenant_get()->share_count > 1 && budget_limit(share) ? RANK_WINDOW_NS
                                                                : WATCHED_WINDOW_NS;
}

// How long to sleep for a freeze, the limit or the turn, or zero.
static uint64_t pause_for_leave(struct wait *wait)
{
    struct meter *meter = wait->meter;
    struct order order = arbiter_order(meter->share, wait->now);
    uint64_t pause = LONGEST_SLEEP_NS;
    wait->for_turn = false;
    wait->window = wait->free ? FREE_WINDOW_NS : window_of(meter->share, order);
    if (!is_frozen(tenant_get())) {
        pause = min_u64(pause, budget_wait(meter->share, wait->now, meter->delayed));
        if (pause) {
            meter->throttled = true;
            meter->delayed = 0;
        } else if (order.mode == TURN_WAIT) {
            wait->for_turn = true;
            pause = LONGEST_SLEEP_NS;
        }
    }
    if (!pause)
        meter->stepping_since = 0;
    return pause && !may_step(meter, wait->now, &pause) ? pause : 0;
}

// The work that counts against a stream's window. A narrow window is for a neighbour's latency, so
// there the other streams count too, but for those with long work, which the driver slices anyway.
static uint64_t backlog_before(const struct wait *wait, const struct lane *own)
{
    uint64_t sum = lane_backlog(own, wait->now);
    if (wait->window >= NARROW_WINDOW_NS)
        return sum;
    EACH_LANE (lane, wait->meter) {
        uint64_t backlog = lane == own ? 0 : lane_backlog(lane, wait->now);
        sum += backlog < LONG_WORK_NS ? backlog : 0;
    }
    return sum;
}

// Whether a lane has as many launches as its estimates can be trusted for.
static bool is_crowded(const struct wait *wait, const struct lane *lane)
{
    unsigned most = 2 + wait->meter->trust;
    return lane->launches >= (wait->free ? most : min_u64(most, WATCHED_LAUNCHES)) ||
           (lane->batches >= LANE_BATCHES && lane->first->stands_for) ||
           (lane->launches > 1 && lane->first->seen_running > lane_first_due(lane) + wait->window);
}

// How long to sleep for room in a lane, or zero.
static uint64_t pause_for_room(const struct wait *wait, struct lane *lane, uint32_t kind)
{
    // Behind work that is stuck, all but more of the same may queue up.
    if (!lane || (lane->first && lane_is_stuck_on_other(lane, kind)))
        return 0;
    uint64_t backlog = backlog_before(wait, lane);
    if (backlog < wait->window && !(lane->first && is_crowded(wait, lane)))
        return 0;
    uint64_t keep = backlog < wait->window ? backlog / 2 : max_u64(wait->window / 2, REFILL_NS);
    uint64_t due = wait->now + excess(backlog, keep);
    if (!lane->first || lane_first_due(lane) >= wait->now)
        return pause_until(due, wait->now);
    if (lane->first->seen_running <= max_u64(lane_first_due(lane), lane->last->opened) + STUCK_NS)
        return pause_until(max_u64(lane_first_due(lane), lane->first->opened), wait->now);
    meter_excuse(wait->meter, lane);
    return 0;
}

// Returns, with the meter's lock held as before, when nothing stands in a launch's way.
static void await_leave(struct wait *wait, struct launch *launch)
{
    struct meter *meter = wait->meter;
    const struct tenant *tenant = tenant_get();
    for (bool collected = false;;) {
        uint32_t changes = meter->share->parts[0].grant->limits->changes;
        pass.changes = changes_of(tenant);
        wait->now = now_ns();
        wait->free = is_free(tenant, wait->now);
        launch->lane = meter_lane(meter, wait->context, launch->stream);
        uint64_t held = pause_for_leave(wait);
        uint64_t pause = held ? held : pause_for_room(wait, launch->lane, launch->kind);
        if (!pause)
            return;
        if (!collected) {
            if (launch->lane)
                meter_seal(launch->lane, KEEP_RUN);
            meter_collect(meter);
            collected = true;
            continue;
        }
        meter->turn_waiters += wait->for_turn;
        if (!wait->free && keeper_is_running())
            keeper_watch(meter, wait->now);
        else
            arbiter_report(meter, wait->now);
        unlock_mutex(&meter->lock);
        arbiter_await(meter->share, changes, pause);
        lock_mutex(&meter->lock);
        meter->turn_waiters -= wait->for_turn;
        meter_collect(meter);

        uint64_t now = now_ns(), slept = now - max_u64(wait->now, meter->held_until);
        if (held) { // threads that wait together count once
            time_of(meter->share)->held_ns += slept;
            meter->held_until = now;
        }
        if (wait->for_turn)
            meter->delayed = min_u64(meter->delayed + slept, MOST_DELAYED_NS);
        if (launch->lane && launch->lane->run)
            launch->lane->returned = now; // the wait was not the program's doing
    }
}

static void seal_all(struct meter *meter)
{
    EACH_LANE (lane, meter)
        meter_seal(lane, END_RUN);
}

static void enter(struct launch *launch, const struct tenant *tenant)
{
    pass = (struct pass){.tenant = tenant, .changes = changes_of(tenant)};
    if (tenant_is_whole() && is_free(tenant, 0)) { // no rival can come
        pass.launches = UINT32_MAX;
        return;
    }
    struct wait wait = {0};
    struct share *share = backend_share_of_stream(launch->stream, &wait.context);
    struct meter *meter = wait.meter = share ? meter_of(share) : NULL;
    if (!meter)
        return;
    LOCK(&meter->lock);
    arbiter_note_launch(meter);
    await_leave(&wait, launch);
    uint64_t size = min_u64(max_u64(wait.window / 4, LEAST_BATCH_NS), LARGEST_BATCH_NS);
    bool kept = !wait.free && keeper_is_running();
    if (meter->kept && !kept)
        seal_all(meter);
    meter->kept = kept;
    meter_begin(meter, launch, wait.free ? 0 : size, wait.now);
    launch->meter = meter;
    if (wait.free && launch->batch) {
        uint64_t most = min_u64(SAMPLE_LAUNCHES - 1, meter->trust / 2);
        pass.launches = (unsigned)min_u64(most, SAMPLE_NS / launch->batch->predicted);
        meter_extrapolate(launch, pass.launches);
    }
}

void gate_enter(struct launch *launch)
{
    int saved_errno = errno;
    const struct tenant *tenant = tenant_if_joined();
    if (tenant)
        enter(launch, tenant);
    errno = saved_errno;
}

void gate_leave(const struct launch *launch, bool launched)
{
    struct meter *meter = launch->meter;
    if (!meter)
        return;
    int saved_errno = errno;
    LOCK(&meter->lock);
    if (launch->batch)
        meter_end(meter, launch, launched);
    if (meter->kept)
        keeper_watch(meter, now_ns());
    else
        arbiter_report(meter, now_ns());
    errno = saved_errno;
}

// Runs the statement that follows for each meter that there is.
#define EACH_METER(meter, tenant)                                                                  \
    for (unsigned i_ = 0; (tenant) && i_ < (tenant)->share_count; i_++)                            \
        for (struct meter *meter = (tenant)->shares[i_].meter; meter; meter = NULL)

void gate_seal(gpu_stream stream)
{
    const struct tenant *tenant = tenant_if_joined();
    EACH_METER (meter, tenant) {
        if (!meter->kept)
            continue;
        LOCK(&meter->lock);
        EACH_LANE (lane, meter) {
            if (!stream || lane->stream == stream || lane->stream == backend_legacy_stream)
                meter_seal(lane, END_RUN);
        }
    }
}

struct meter *gate_hold(gpu_context context)
{
    const struct tenant *tenant = tenant_if_joined();
    EACH_METER (meter, tenant) {
        lock_mutex(&meter->lock);
        if (meter_knows(meter, context)) {
            seal_all(meter);
            meter_collect(meter);
            return meter;
        }
        unlock_mutex(&meter->lock);
    }
    return NULL;
}

void gate_release(struct meter *meter, gpu_context destroyed)
{
    if (meter && destroyed)
        meter_abandon(meter, destroyed);
    if (meter)
        unlock_mutex(&meter->lock);
}
