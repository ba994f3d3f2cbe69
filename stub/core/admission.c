#include "admission.h"

#include "backlog.h"
#include "host_clock.h"
#include "poller.h"
#include "run_queue.h"
#include "swappable.h"
#include "tenant.h"
#include "timeslice.h"
#include "token_bucket.h"

enum {
    MIN_BATCH_NS = 200000,
    MAX_BATCH_NS = 4000000,
    // A thread that has been admitted may pass those that wait for this long. Otherwise each launch
    // of a process with many threads would need a switch between them.
    THREAD_QUANTUM_NS = 10000000,
    PEER_STALLED_NS = 250000,
    MAX_STEPPING_NS = 100000000,
    MAX_SLEEP_NS = 25000000,
};

// Why a launch waits, in the order in which they are checked.
enum obstacle { NONE, WINDOW, SIBLING_AHEAD, FREEZE, TOKENS, SLICE, WORK_IN_FLIGHT };

struct delay {
    enum obstacle obstacle;
    uint64_t ns;
};

// The state of one launch while it waits.
struct wait {
    struct kernel_timer *timer;
    struct launch *launch;
    gpu_context context;
    struct admission admission;
    uint32_t limits_generation, queue_generation; // of the two futexes
    struct turnstile_waiter place;
};

static THREAD_LOCAL uint64_t thread_quantum_ends;

uint64_t batch_size_of(const struct regime *regime)
{
    return regime->uncontended ? 0
                               : min_u64(max_u64(regime->window / 4, MIN_BATCH_NS), MAX_BATCH_NS);
}

static void observe(struct wait *wait)
{
    const struct share *share = wait->timer->share;
    wait->limits_generation = timeslice_generation(share);
    wait->queue_generation = run_queue_generation(share);
    wait->admission.generation = generation_of(tenant_get());
    wait->admission.now = host_now_ns();
    wait->admission.regime = regime_of(share, wait->admission.now);
}

// Avoids a deadlock between devices. A kernel on another of the tenant's devices may be spinning on
// one that is blocked here, as NCCL's do, and would keep that device busy meanwhile. So while work
// there is overdue, launches here proceed one at a time, and are charged as usual.
static bool may_single_step(struct kernel_timer *timer, uint64_t now, uint64_t *delay)
{
    uint64_t overdue;
    uint64_t stepping = timer->stepping_since ? now - timer->stepping_since : 0;
    if (stepping > MAX_STEPPING_NS ||
        !other_devices_are_busy(timer->share, timer->idle_since, &overdue))
        return false;
    *delay = min_u64(*delay, PEER_STALLED_NS / 2 + stepping / 8);
    if (timer->in_flight || overdue < PEER_STALLED_NS + stepping / 4)
        return false;
    timer->stepping_since = now - stepping;
    return true;
}

// Finds what keeps the whole tenant off the device.
static struct delay tenant_delay(struct share *share, const struct launch *launch,
                                 const struct regime *regime, uint64_t now)
{
    if (regime->frozen)
        return (struct delay){FREEZE, MAX_SLEEP_NS};
    uint64_t refill = bucket_delay(share, now, launch->may_overdraw);
    if (refill)
        return (struct delay){TOKENS, min_u64(refill, MAX_SLEEP_NS)};
    if (regime->mode == TIMESLICE_WAIT)
        return (struct delay){SLICE, MAX_SLEEP_NS};
    return (struct delay){NONE, 0};
}

static uint64_t until_work_ends(const struct kernel_timer *timer, uint64_t now)
{
    uint64_t pause = MAX_POLL_NS;
    EACH_STREAM_QUEUE (queue, timer) {
        if (queue->launches)
            pause = min_u64(pause, poll_interval(backlog_next_end(queue), now));
    }
    return pause;
}

// Finds what delays any launch of this process.
static struct delay process_delay(struct wait *wait)
{
    struct kernel_timer *timer = wait->timer;
    const struct regime *regime = &wait->admission.regime;
    uint64_t now = wait->admission.now;
    bool joins_batch = timer_would_extend(timer, wait->launch, batch_size_of(regime), now);
    bool exempt = joins_batch || run_queue_is_exempt(timer, wait->launch, regime, now);
    wait->admission.needs_publishing = !joins_batch;
    if (!exempt && !run_queue_is_next(timer, now))
        return (struct delay){SIBLING_AHEAD, MAX_SLEEP_NS};
    struct delay delay = tenant_delay(timer->share, wait->launch, regime, now);
    if (delay.obstacle || joins_batch)
        return delay;
    // Work that cannot be timed cannot be bounded, so it waits too, unless all else has stalled.
    bool can_time = timer_can_time(timer, wait->launch) || !timer->launches;
    if (!can_time || (!exempt && !run_queue_has_room(timer, wait->launch, regime, now)))
        return (struct delay){WORK_IN_FLIGHT, until_work_ends(timer, now)};
    return delay;
}

static struct delay find_delay(struct wait *wait)
{
    struct kernel_timer *timer = wait->timer;
    observe(wait);
    uint64_t now = wait->admission.now;
    wait->launch->queue = timer_queue(timer, wait->context, wait->launch->stream);
    uint64_t window = backlog_window_delay(timer, wait->launch, &wait->admission.regime, now);
    if (window)
        return (struct delay){WINDOW, window};
    if (!wait->place.queued && timer->turnstile.first && now >= thread_quantum_ends)
        return (struct delay){SIBLING_AHEAD, MAX_SLEEP_NS};
    struct delay delay = process_delay(wait);
    if (!delay.obstacle)
        timer->stepping_since = 0;
    else if (may_single_step(timer, now, &delay.ns))
        return (struct delay){NONE, 0};
    return delay;
}

static void count_sleep(struct kernel_timer *timer, enum obstacle obstacle, uint64_t began)
{
    if (obstacle != FREEZE && obstacle != TOKENS && obstacle != SLICE)
        return;
    uint64_t slept = bucket_count_held(timer->share, began, host_now_ns());
    if (obstacle == SLICE) {
        bucket_extend(timer->share, slept);
        timer->reports.waited += slept;
    }
}

static void sleep_through(struct wait *wait, struct delay delay)
{
    struct kernel_timer *timer = wait->timer;
    uint64_t now = wait->admission.now;
    // A launch that waits only for the tenant's own work will need the slice next.
    bool wants_slice =
        delay.obstacle == SLICE || delay.obstacle == WORK_IN_FLIGHT || delay.obstacle == WINDOW;
    if (delay.obstacle == TOKENS)
        timeslice_note_throttled(timer);
    if (delay.obstacle != WINDOW && delay.obstacle != WORK_IN_FLIGHT)
        timer_seal_all(timer); // no stream will have more work for a while
    timer->reports.waiters += wants_slice;
    poller_update(timer, &wait->admission.regime, now);
    unlock_mutex(&timer->lock);
    if (delay.obstacle == SIBLING_AHEAD)
        run_queue_sleep(timer->share, wait->queue_generation, delay.ns);
    else if (delay.obstacle == WORK_IN_FLIGHT)
        run_queue_await_room(timer->share, wait->queue_generation, delay.ns);
    else
        timeslice_sleep(timer->share, wait->limits_generation, delay.ns);
    lock_mutex(&timer->lock);
    timer->reports.waiters -= wants_slice;
    timer_collect(timer);
    count_sleep(timer, delay.obstacle, now);
    if (delay.obstacle == SLICE && timeslice_generation(timer->share) == wait->limits_generation)
        timeslice_check_connection(timer->share);
}

// Gives up the thread's place, and the process's if no other thread waits.
static void stop_queueing(struct wait *wait)
{
    if (wait->place.queued)
        turnstile_leave(&wait->timer->turnstile, &wait->place);
    if (!wait->timer->turnstile.first)
        run_queue_leave(wait->timer, wait->admission.now);
}

// Like find_delay, for a process that may be swapped out while its launch waits. It then takes no
// turn on the device until it is back.
static struct delay find_delay_when_resident(struct wait *wait)
{
    struct delay delay = find_delay(wait);
    while (SWAPPABLE && !delay.obstacle && !call_gate_try_resume()) {
        stop_queueing(wait);
        unlock_mutex(&wait->timer->lock);
        call_gate_resume();
        lock_mutex(&wait->timer->lock);
        delay = find_delay(wait);
    }
    if (SWAPPABLE && delay.obstacle)
        call_gate_pause();
    return delay;
}

struct admission await_admission(struct kernel_timer *timer, struct launch *launch,
                                 gpu_context context)
{
    struct wait wait = {.timer = timer, .launch = launch, .context = context};
    bool collected = false;
    for (struct delay delay = find_delay_when_resident(&wait); delay.obstacle;
         delay = find_delay_when_resident(&wait)) {
        if (!collected) {
            if (launch->queue)
                timer_seal(launch->queue, KEEP_BURST);
            timer_collect(timer);
            collected = true;
        } else if (delay.obstacle != WINDOW && !wait.place.queued) {
            turnstile_enter(&timer->turnstile, &wait.place, &timer->lock);
        } else {
            if (delay.obstacle == WINDOW) // which delays no other stream
                stop_queueing(&wait);
            sleep_through(&wait, delay);
        }
        if (launch->queue && launch->queue->burst)
            launch->queue->returned = host_now_ns(); // our own delay does not end the burst
    }
    if (!wait.admission.needs_publishing)
        stop_queueing(&wait);
    else if (wait.place.queued) // the process keeps its place until its work is published
        turnstile_leave(&timer->turnstile, &wait.place);
    if (wait.admission.now >= thread_quantum_ends)
        thread_quantum_ends = wait.admission.now + THREAD_QUANTUM_NS;
    return wait.admission;
}

void await_tokens(struct kernel_timer *timer)
{
    struct wait wait = {.timer = timer};
    while (true) {
        observe(&wait);
        uint64_t refill = bucket_delay(timer->share, wait.admission.now, false);
        if (!refill)
            return;
        sleep_through(&wait, (struct delay){TOKENS, min_u64(refill, MAX_SLEEP_NS)});
    }
}
