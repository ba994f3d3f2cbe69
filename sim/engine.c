// The simulated devices' round-robin scheduler.
#include "engine.h"

enum {
    // The engine lock is a lease: a process that is stopped or killed while holding it loses it
    // after this long. If it resumes it may miscount one job, but cannot move a queue backwards.
    LEASE_NS = 200000000,
    // A dead process's work stays on the device for up to this long.
    LIVENESS_NS = 10000000,
    // The polling step of a job that waits for another device.
    WAITING_STEP_NS = 20000,
    MAX_SLEEP_NS = 10000000,
    REFILL_NS = 500000,
};

static uint64_t min_u64(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

// The lock word holds the time at which it was taken.
static uint64_t acquire_lease(void)
{
    for (unsigned spins = 1;; spins++) {
        uint64_t held = state->engine_lock;
        uint64_t now = realtime_ns();
        if ((!held || now - held > LEASE_NS) &&
            atomic_compare_exchange_weak(&state->engine_lock, &held, now))
            return now;
        if (spins % 256 == 0)
            sleep_ns(20000);
    }
}

static void release_lease(const uint64_t *taken)
{
    atomic_compare_exchange_strong(&state->engine_lock, &(uint64_t){*taken}, 0);
}

#define SCOPED_ENGINE_LOCK(now)                                                                    \
    __attribute__((cleanup(release_lease))) const uint64_t now = acquire_lease()

static bool owner_is_alive(struct queue *queue, uint64_t now)
{
    if (queue->serial != state->processes[queue->slot].serial)
        return false;
    if (queue->slot == own_slot || now - queue->checked < LIVENESS_NS)
        return true;
    if (!state_locked(LOCKS_LIVE + queue->slot, NULL))
        return false;
    queue->checked = now;
    return true;
}

static void reset_queue(struct queue *queue)
{
    queue->done = queue->queued;
    queue->started = false;
    queue->serial = 0;
}

struct queue *queue_open(const struct device *device)
{
    SCOPED_ENGINE_LOCK(now);
    for (struct queue *queue = state->queues; queue < state->queues + MAX_QUEUES; queue++) {
        if (queue->serial && owner_is_alive(queue, now))
            continue;
        reset_queue(
            // Job numbers are not reset, so a job that waits for one of the previous owner's finds
            // it done.
            queue);
        queue->device = (uint32_t)(device - state->devices);
        queue->slot = own_slot;
        queue->serial = state->processes[own_slot].serial;
        if (queue >= state->queues + state->queues_used)
            state->queues_used = (uint64_t)(queue - state->queues) + 1;
        return queue;
    }
    return NULL;
}

void queue_close(struct queue *queue)
{
    engine_advance();
    SCOPED_ENGINE_LOCK(now);
    reset_queue(queue);
}

uint64_t queue_push(struct queue *queue, struct job job)
{
    uint64_t number = queue->queued + 1;
    job.time = realtime_ns();
    *job_at(queue, number) = job;
    atomic_store_explicit(&queue->queued, number, memory_order_release);
    return number;
}

// ---- Running ----

// The queues that had work when the lock was taken, in round-robin order.
struct round {
    struct queue *queues[MAX_QUEUES];
    unsigned count;
    uint64_t now;
};

static struct job *next_job(const struct queue *queue)
{
    uint64_t done = queue->done;
    return done < queue->queued ? job_at(queue, done + 1) : NULL;
}

// Returns when a queue's next job can run, as far as is known at `clock`.
static uint64_t ready_at(const struct queue *queue, uint64_t clock)
{
    const struct job *job = next_job(queue);
    if (!job || job->kind != JOB_AWAIT)
        return job ? job->time : UINT64_MAX;
    const struct queue *other = &state->queues[job->count % MAX_QUEUES];
    if (other->done < job->value)
        return (job->time > clock ? job->time : clock) + WAITING_STEP_NS;
    bool known = other->serial && other->queued - job->value < QUEUE_RING;
    uint64_t done_at = known ? job_at(other, job->value)->time : 0;
    return done_at > job->time ? done_at : job->time;
}

static void count_busy(struct history *history, uint32_t serial, uint64_t start, uint64_t duration)
{
    uint64_t period = start / SAMPLE_NS;
    uint64_t at = period % HISTORY_LENGTH;
    if (history->periods[at] != period)
        history->busy_ns[at] = 0;
    history->periods[at] = period;
    history->busy_ns[at] += duration;
    history->serials[at] = serial;
}

uint64_t busy_in(const struct history *history, uint64_t period)
{
    uint64_t at = period % HISTORY_LENGTH;
    return history->periods[at] == period ? min_u64(history->busy_ns[at], SAMPLE_NS) : 0;
}

static void start_job(const struct round *round, struct queue *queue, const struct job *job,
                      uint64_t clock)
{
    queue->started = true;
    queue->gap_left = job->kind == JOB_AWAIT ? 0 : (uint64_t)job->count * KERNEL_GAP_NS;
    queue->busy_left = job->kind == JOB_RUN ? job->value : 0;
    queue->met_at = job->kind == JOB_MEET ? UINT64_MAX : 0;
    if (job->kind != JOB_MEET)
        return;
    for (unsigned i = 0; i < round->count; i++) {
        struct queue *other = round->queues[i];
        const struct job *theirs = next_job(other);
        if (other != queue && theirs && other->started && other->met_at == UINT64_MAX &&
            theirs->value == job->value) {
            other->met_at = clock;
            queue->met_at = clock;
            return;
        }
    }
}

// Runs a queue's next job until it ends, or for at most `span`.
static void run_job(const struct round *round, struct engine *engine, struct queue *queue,
                    uint64_t span)
{
    uint64_t done = queue->done;
    struct job *job = job_at(queue, done + 1);
    if (done >= queue->queued) // our lease has expired meanwhile
        return;
    if (!queue->started)
        start_job(round, queue, job, engine->clock);
    uint64_t gap = min_u64(queue->gap_left, span);
    uint64_t start = engine->clock + gap;
    queue->gap_left -= gap;
    if (job->kind == JOB_MEET)
        queue->busy_left =
            queue->met_at > start ? min_u64(queue->met_at - start, WAITING_STEP_NS) : 0;
    uint64_t busy = min_u64(queue->busy_left, span - gap);
    queue->busy_left -= busy;
    engine->clock = start + busy;
    engine->busy_ns += busy;
    state->usages[queue->device][queue->slot].busy_ns += busy;
    if (busy)
        count_busy(&engine->history, queue->serial, start, busy);
    if (queue->gap_left || queue->busy_left || queue->met_at > engine->clock)
        return;
    queue->started = false;
    job->time = engine->clock;
    atomic_compare_exchange_strong(&queue->done, &done, done + 1);
}

// Advances a device to its next event.
static void step(const struct round *round, uint32_t device)
{
    struct engine *engine = &state->engines[device];
    struct queue *current = &state->queues[engine->current % MAX_QUEUES];
    struct queue *next = NULL;
    bool current_is_ready = false;
    uint64_t soonest = round->now;
    for (unsigned i = 0; i < round->count; i++) {
        struct queue *queue = round->queues[i];
        uint64_t ready = queue->device == device ? ready_at(queue, engine->clock) : UINT64_MAX;
        if (ready > engine->clock)
            soonest = min_u64(soonest, ready);
        else if (queue == current)
            current_is_ready = true;
        else if (!next || (next < current && queue > current))
            next = queue;
    }
    if (next && (!current_is_ready || engine->clock >= engine->slice_end)) {
        engine->current = (uint64_t)(next - state->queues);
        engine->clock += SWITCH_NS;
        engine->slice_end = engine->clock + SLICE_NS;
    } else if (!current_is_ready) {
        engine->clock = soonest;
    } else {
        if (engine->clock >= engine->slice_end)
            engine->slice_end = engine->clock + SLICE_NS;
        run_job(round, engine, current, min_u64(engine->slice_end, round->now) - engine->clock);
    }
}

// Finds the device with work whose clock is furthest behind. It goes first, so that no job waits
// for something that another device has yet to simulate.
static bool find_oldest_device(const struct round *round, uint32_t *device)
{
    uint64_t oldest = round->now;
    for (unsigned i = 0; i < round->count; i++) {
        const struct queue *queue = round->queues[i];
        if (next_job(queue) && state->engines[queue->device].clock < oldest) {
            *device = queue->device;
            oldest = state->engines[*device].clock;
        }
    }
    return oldest < round->now;
}

void engine_advance(void)
{
    SCOPED_ENGINE_LOCK(now);
    struct round round;
    round.count = 0;
    round.now = now;
    for (uint64_t i = 0; i < min_u64(state->queues_used, MAX_QUEUES); i++) {
        struct queue *queue = &state->queues[i];
        if (next_job(queue) && owner_is_alive(queue, now))
            round.queues[round.count++] = queue;
        else if (next_job(queue) && !owner_is_alive(queue, now))
            reset_queue(queue);
    }
    for (uint32_t device = 0; state->engine_lock == now && find_oldest_device(&round, &device);)
        step(&round, device);
    if (now > state->advanced_to)
        state->advanced_to = now;
}

// ---- Waiting ----

// Returns a lower bound on the time that the jobs up to `number` will take, but at most `cap`.
static uint64_t min_remaining_time(const struct queue *queue, uint64_t number, uint64_t cap)
{
    uint64_t total = 0;
    for (uint64_t first = queue->done + 1, at = first; at <= number && total < cap; at++) {
        const struct job *job = job_at(queue, at);
        if (job->kind != JOB_RUN)
            total += WAITING_STEP_NS;
        else if (at == first && queue->started)
            total += queue->gap_left + min_u64(queue->busy_left, cap);
        else
            total += (uint64_t)job->count * KERNEL_GAP_NS + min_u64(job->value, cap);
    }
    return min_u64(total, cap);
}

void queue_wait(const struct queue *queue, uint64_t number)
{
    while (queue->done < number) {
        engine_advance();
        if (queue->done < number)
            sleep_ns(min_remaining_time(queue, number, MAX_SLEEP_NS));
    }
}

void queue_wait_for_space(const struct queue *queue)
{
    if (queue->queued - queue->done < QUEUE_DEPTH)
        return;
    // A real driver spins here. Waking for each short job would cost about as much, so this sleeps
    // for several.
    engine_advance();
    while (queue->queued - queue->done >= QUEUE_DEPTH) {
        uint64_t first = min_remaining_time(queue, queue->done + 1, MAX_SLEEP_NS);
        uint64_t many = min_remaining_time(queue, queue->done + QUEUE_DEPTH / 8, REFILL_NS);
        sleep_ns(first > many ? first : many);
        engine_advance();
    }
}
