// Decides how long a launch must wait, and starts and stops its timing.
#include "gate.h"

#include <errno.h>

#include "host_clock.h"
#include "poller.h"
#include "timeslice.h"
#include "token_bucket.h"

enum {
    // The window is the most work that a stream may have in flight. These apply outside a time
    // slice. Even an uncontended tenant has one, because queued work cannot be recalled when
    // another tenant or a limit arrives.
    UNCONTENDED_WINDOW_NS = 250000000,
    METERED_WINDOW_NS = 50000000,
    RANK_WINDOW_NS = 4000000, // small, so that a throttled job's ranks stop together
    MAX_METERED_LAUNCHES = 256,
    MAX_QUEUED_BATCHES = 48,
    NARROW_WINDOW_NS = 1000000,
    LONG_WORK_NS = 10000000,
    // An uncontended tenant has one launch timed per SAMPLE_NS of work, and at least one in
    // SAMPLE_LAUNCHES.
    SAMPLE_NS = 25000000,
    SAMPLE_LAUNCHES = 1024,
    MIN_BATCH_NS = 200000,
    MAX_BATCH_NS = 2000000,
    // A launch that waits for the window wakes while at least this much work is left, so that the
    // device stays busy.
    REFILL_NS = 300000,
    // Work that is this overdue may itself be waiting for a launch that the gate is blocking.
    STALLED_NS = 1000000000,
    PEER_STALLED_NS = 250000,
    MAX_STEPPING_NS = 100000000,
    MAX_SLICE_WAIT_CREDIT_NS = 500000000,
    MAX_SLEEP_NS = 25000000,
};

THREAD_LOCAL struct fast_path fast_path;

static bool is_frozen(const struct tenant *tenant)
{
    for (const struct grant *grant = tenant->grants; grant < tenant->grants + tenant->grant_count;
         grant++)
        if (grant->limits->frozen && grant_active(grant))
            return true;
    return false;
}

static bool is_uncontended(const struct tenant *tenant, uint64_t now)
{
    for (const struct share *share = tenant->shares; share < tenant->shares + tenant->share_count;
         share++)
        if (compute_limit_of(share) || timeslice_state_of(share, now).mode != TIMESLICE_UNCONTENDED)
            return false;
    return !is_frozen(tenant);
}

// The state of one launch while it waits.
struct wait {
    struct kernel_timer *timer;
    gpu_context context;
    uint64_t now, window;
    bool uncontended, for_slice;
};

// Avoids a deadlock between devices. A kernel on another of the tenant's devices may be spinning on
// one that is blocked here, as NCCL's do, and would keep that device busy meanwhile. So while work
// there is overdue, launches here proceed one at a time, and are charged as usual.
static bool may_single_step(struct kernel_timer *timer, uint64_t now, uint64_t *delay)
{
    uint64_t overdue;
    uint64_t stepping = timer->stepping_since ? now - timer->stepping_since : 0;
    if (stepping > MAX_STEPPING_NS || !peers_are_busy(timer->share, timer->idle_since, &overdue))
        return false;
    *delay = min_u64(*delay, PEER_STALLED_NS / 2 + stepping / 8);
    if (timer->in_flight || overdue < PEER_STALLED_NS + stepping / 4)
        return false;
    timer->stepping_since = now - stepping;
    return true;
}

static uint64_t window_of(const struct share *share, struct timeslice_state slice)
{
    if (slice.mode == TIMESLICE_RUN)
        return slice.window;
    return tenant_get()->share_count > 1 && compute_limit_of(share) ? RANK_WINDOW_NS
                                                                    : METERED_WINDOW_NS;
}

// Returns how long to sleep for a freeze, for tokens or for the time slice, or zero. It also sets
// the window.
static uint64_t throttle_delay(struct wait *wait)
{
    struct kernel_timer *timer = wait->timer;
    struct timeslice_state slice = timeslice_state_of(timer->share, wait->now);
    uint64_t delay = MAX_SLEEP_NS;
    wait->for_slice = false;
    wait->window = wait->uncontended ? UNCONTENDED_WINDOW_NS : window_of(timer->share, slice);
    if (!is_frozen(tenant_get())) {
        delay = min_u64(delay, bucket_delay(timer->share, wait->now, timer->slice_wait_ns));
        if (delay) {
            timer->throttled = true;
            timer->slice_wait_ns = 0;
        } else if (slice.mode == TIMESLICE_WAIT) {
            wait->for_slice = true;
            delay = MAX_SLEEP_NS;
        }
    }
    if (!delay) {
        timer->stepping_since = 0;
        return 0;
    }
    return may_single_step(timer, wait->now, &delay) ? 0 : delay;
}

// Returns the work that counts against a stream's window. A narrow window protects another tenant's
// latency, so then the other streams count too, except those with long work, which the driver
// preempts anyway.
static uint64_t backlog_before(const struct wait *wait, const struct stream_queue *own)
{
    uint64_t sum = queue_backlog(own, wait->now);
    if (wait->window >= NARROW_WINDOW_NS)
        return sum;
    EACH_STREAM_QUEUE (queue, wait->timer) {
        uint64_t backlog = queue == own ? 0 : queue_backlog(queue, wait->now);
        sum += backlog < LONG_WORK_NS ? backlog : 0;
    }
    return sum;
}

// Reports whether a queue holds as many launches as the confidence in its estimates allows.
static bool is_queue_full(const struct wait *wait, const struct stream_queue *queue)
{
    unsigned limit = 2 + wait->timer->confidence;
    if (!wait->uncontended)
        limit = (unsigned)min_u64(limit, MAX_METERED_LAUNCHES);
    if (queue->launches >= limit)
        return true;
    if (queue->batches >= MAX_QUEUED_BATCHES && queue->first->represented)
        return true;
    bool overdue = queue->first->seen_running > queue_first_due(queue) + wait->window;
    return queue->launches > 1 && overdue;
}

// Returns how long to sleep until a queue has room in its window, or zero.
static uint64_t backpressure_delay(const struct wait *wait, struct stream_queue *queue,
                                   uint32_t kind)
{
    // Behind stalled work, any launch of another kind may be queued: it may be what that work waits
    // for.
    if (!queue || (queue->first && queue_is_stalled_on_other_kind(queue, kind)))
        return 0;
    uint64_t backlog = backlog_before(wait, queue);
    if (backlog < wait->window && !(queue->first && is_queue_full(wait, queue)))
        return 0;
    uint64_t low_water =
        backlog < wait->window ? backlog / 2 : max_u64(wait->window / 2, REFILL_NS);
    uint64_t due = wait->now + sat_sub(backlog, low_water);
    if (!queue->first || queue_first_due(queue) >= wait->now)
        return poll_interval(due, wait->now);
    if (queue->first->seen_running <=
        max_u64(queue_first_due(queue), queue->last->opened) + STALLED_NS)
        return poll_interval(max_u64(queue_first_due(queue), queue->first->opened), wait->now);
    timer_ignore_stalled(wait->timer, queue);
    return 0;
}

// Blocks until nothing delays the launch. The caller holds the timer's lock, which is released
// during each sleep.
static void wait_until_admitted(struct wait *wait, struct launch *launch)
{
    struct kernel_timer *timer = wait->timer;
    const struct tenant *tenant = tenant_get();
    bool collected = false;
    while (true) {
        uint32_t generation = timer->share->parts[0].grant->limits->generation;
        fast_path.generation = generation_of(tenant);
        wait->now = host_now_ns();
        wait->uncontended = is_uncontended(tenant, wait->now);
        launch->queue = timer_queue(timer, wait->context, launch->stream);
        uint64_t held = throttle_delay(wait);
        uint64_t delay = held ? held : backpressure_delay(wait, launch->queue, launch->kind);
        if (!delay)
            return;
        if (!collected) {
            if (launch->queue)
                timer_seal(launch->queue, KEEP_BURST);
            timer_collect(timer);
            collected = true;
            continue;
        }
        timer->slice_waiters += wait->for_slice;
        if (!wait->uncontended && poller_ensure_running())
            poller_schedule(timer, wait->now);
        else
            timeslice_report(timer, wait->now);
        unlock_mutex(&timer->lock);
        timeslice_sleep(timer->share, generation, delay);
        lock_mutex(&timer->lock);
        timer->slice_waiters -= wait->for_slice;
        timer_collect(timer);

        uint64_t now = host_now_ns();
        uint64_t slept = now - max_u64(wait->now, timer->throttled_until);
        if (held) { // threads that wait together count once
            time_account_of(timer->share)->held_ns += slept;
            timer->throttled_until = now;
        }
        if (wait->for_slice)
            timer->slice_wait_ns = min_u64(timer->slice_wait_ns + slept, MAX_SLICE_WAIT_CREDIT_NS);
        if (launch->queue && launch->queue->burst)
            launch->queue->returned = now; // our own delay does not end the burst
    }
}

static void seal_all(struct kernel_timer *timer)
{
    EACH_STREAM_QUEUE (queue, timer)
        timer_seal(queue, END_BURST);
}

static void admit_launch(struct launch *launch, const struct tenant *tenant)
{
    fast_path = (struct fast_path){.tenant = tenant, .generation = generation_of(tenant)};
    if (tenant_is_whole() && is_uncontended(tenant, 0)) { // no other tenant can arrive
        fast_path.launches = UINT32_MAX;
        return;
    }
    struct wait wait = {0};
    struct share *share = backend_share_of_stream(launch->stream, &wait.context);
    struct kernel_timer *timer = share ? timer_of(share) : NULL;
    if (!timer)
        return;
    wait.timer = timer;
    SCOPED_MUTEX(&timer->lock);
    timeslice_note_launch(timer);
    wait_until_admitted(&wait, launch);
    uint64_t size = min_u64(max_u64(wait.window / 4, MIN_BATCH_NS), MAX_BATCH_NS);
    bool polled = !wait.uncontended && poller_ensure_running();
    if (timer->polled && !polled)
        seal_all(timer);
    timer->polled = polled;
    timer_begin(timer, launch, wait.uncontended ? 0 : size, wait.now);
    launch->timer = timer;
    if (wait.uncontended && launch->batch) {
        uint64_t limit = min_u64(SAMPLE_LAUNCHES - 1, timer->confidence / 2);
        fast_path.launches = (unsigned)min_u64(limit, SAMPLE_NS / launch->batch->predicted);
        timer_extrapolate(launch, fast_path.launches);
    }
}

void gate_enter(struct launch *launch)
{
    int saved_errno = errno;
    const struct tenant *tenant = tenant_if_joined();
    if (tenant)
        admit_launch(launch, tenant);
    errno = saved_errno;
}

void gate_exit(const struct launch *launch, bool launched)
{
    struct kernel_timer *timer = launch->timer;
    if (!timer)
        return;
    int saved_errno = errno;
    SCOPED_MUTEX(&timer->lock);
    if (launch->batch)
        timer_end(timer, launch, launched);
    if (timer->polled)
        poller_schedule(timer, host_now_ns());
    else
        timeslice_report(timer, host_now_ns());
    errno = saved_errno;
}

// Iterates over the timers that exist.
#define EACH_TIMER(timer, tenant)                                                                  \
    for (unsigned i_ = 0; (tenant) && i_ < (tenant)->share_count; i_++)                            \
        for (struct kernel_timer *timer = (tenant)->shares[i_].timer; timer; timer = NULL)

void gate_seal(gpu_stream stream)
{
    const struct tenant *tenant = tenant_if_joined();
    EACH_TIMER (timer, tenant) {
        if (!timer->polled)
            continue;
        SCOPED_MUTEX(&timer->lock);
        EACH_STREAM_QUEUE (queue, timer) {
            if (!stream || queue->stream == stream || queue->stream == backend_legacy_stream)
                timer_seal(queue, END_BURST);
        }
    }
}

struct kernel_timer *gate_lock_context(gpu_context context)
{
    const struct tenant *tenant = tenant_if_joined();
    EACH_TIMER (timer, tenant) {
        lock_mutex(&timer->lock);
        if (timer_uses_context(timer, context)) {
            seal_all(timer);
            timer_collect(timer);
            return timer;
        }
        unlock_mutex(&timer->lock);
    }
    return NULL;
}

void gate_unlock_context(struct kernel_timer *timer, gpu_context destroyed)
{
    if (timer && destroyed)
        timer_abandon_context(timer, destroyed);
    if (timer)
        unlock_mutex(&timer->lock);
}
