// The simulated devices' scheduler.
#include "engine.h"

#include <unistd.h>

enum {
    // The engine lock is a lease: a process that is stopped or killed while holding it loses it
    // after this long. If it resumes it may miscount one job, but cannot move a queue backwards.
    LEASE_NS = 200000000,
    // A process with work is checked for being alive at this interval.
    LIVENESS_NS = 5000000,
    // One that has died since the last query is taken to have lived until this one, but for no
    // longer than this.
    MAX_UNSEEN_NS = 100000000,
    // The polling step of a job that waits for another device.
    WAITING_STEP_NS = 20000,
};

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
    queue->phase = PHASE_QUEUED;
    queue->serial = 0;
}

// Returns the position of this process's group, which is added if it is new.
static uint16_t own_group(struct scheduler *scheduler)
{
    uint64_t id = (uint64_t)getpgrp();
    for (uint16_t at = 0; at < min_u64(scheduler->groups_used, MAX_GROUPS); at++)
        if (scheduler->groups[at].id == id)
            return at;
    uint16_t at = scheduler->groups_used++ % MAX_GROUPS;
    scheduler->groups[at] = (struct group){.id = id};
    return at;
}

uint32_t engine_new_context(void)
{
    return ++state->scheduler.last_context;
}

struct queue *queue_open(const struct device *device, uint32_t context)
{
    SCOPED_ENGINE_LOCK(now);
    struct scheduler *scheduler = &state->scheduler;
    for (uint32_t at = 0; at < MAX_QUEUES; at++) {
        struct queue *queue = &scheduler->queues[at];
        if (queue->serial && owner_is_alive(queue, now))
            continue;
        // Job numbers go on, so a job that waits for one of the previous owner's finds it done.
        reset_queue(queue);
        queue->device = (uint8_t)(device - state->devices);
        queue->slot = own_slot;
        queue->serial = state->processes[own_slot].serial;
        queue->context = context;
        queue->group = own_group(scheduler);
        if (at >= scheduler->queues_used)
            scheduler->queues_used = at + 1;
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

// ---- Running one context's jobs ----

// The queues of one context whose next jobs can run, oldest job first.
struct runnable {
    struct queue *queues[MAX_CONTEXT_QUEUES];
    struct job *jobs[MAX_CONTEXT_QUEUES];
    unsigned count;
};

static void add_runnable(struct runnable *runnable, struct queue *queue)
{
    struct job *job = next_job(queue);
    if (!job || runnable->count == MAX_CONTEXT_QUEUES)
        return;
    unsigned at = runnable->count++;
    for (; at && runnable->jobs[at - 1]->time > job->time; at--) {
        runnable->queues[at] = runnable->queues[at - 1];
        runnable->jobs[at] = runnable->jobs[at - 1];
    }
    runnable->queues[at] = queue;
    runnable->jobs[at] = job;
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

static void start_gap(struct queue *queue, const struct job *job)
{
    bool is_kernel = job->kind == JOB_RUN || job->kind == JOB_MEET;
    queue->phase = PHASE_GAP;
    queue->gap_left = is_kernel ? (uint64_t)job->count * KERNEL_GAP_NS : 0;
    if (job->kind == JOB_STAMP)
        queue->gap_left = STAMP_NS;
    queue->busy_left = job->kind == JOB_RUN ? job->value : 0;
    queue->met_at = 0;
}

static void start_work(const struct round *round, struct queue *queue, const struct job *job,
                       uint64_t clock)
{
    queue->phase = PHASE_BUSY;
    queue->met_at = job->kind == JOB_MEET ? UINT64_MAX : 0;
    for (unsigned i = 0; job->kind == JOB_MEET && i < round->count; i++) {
        struct queue *other = round->queues[i];
        const struct job *theirs = next_job(other);
        if (other->context != queue->context && theirs && other->phase == PHASE_BUSY &&
            other->met_at == UINT64_MAX && theirs->value == job->value) {
            other->met_at = clock;
            queue->met_at = clock;
            return;
        }
    }
}

// Moves jobs on to their next phase, oldest first.
static void start_jobs(const struct round *round, const struct runnable *runnable, uint32_t device)
{
    unsigned occupied = 0;
    for (unsigned i = 0; i < runnable->count; i++)
        occupied += runnable->queues[i]->phase == PHASE_BUSY ? runnable->jobs[i]->width : 0;
    for (unsigned i = 0; i < runnable->count; i++) {
        struct queue *queue = runnable->queues[i];
        const struct job *job = runnable->jobs[i];
        if (queue->phase == PHASE_QUEUED)
            start_gap(queue, job);
        bool fits = !job->width || occupied < state->devices[device].multiprocessors;
        if (queue->phase == PHASE_GAP && !queue->gap_left && fits) {
            start_work(round, queue, job, state->scheduler.devices[device].clock);
            occupied += job->width;
        }
    }
}

static void charge_owner(const struct queue *queue, uint64_t start, uint64_t duration)
{
    struct engine *engine = &state->engines[queue->device];
    engine->busy_ns += duration;
    count_busy(&engine->history, queue->serial, start, duration);
    if (queue->serial == state->processes[queue->slot].serial)
        state->usages[queue->device][queue->slot].busy_ns += duration;
    state->scheduler.groups[queue->group % MAX_GROUPS].busy_ns += duration;
}

// Runs jobs until one of them changes phase, or for at most `span`.
static void run_jobs(const struct runnable *runnable, struct round_robin *device, uint64_t span)
{
    bool busy = false;
    for (unsigned i = 0; i < runnable->count; i++) {
        struct queue *queue = runnable->queues[i];
        if (queue->phase == PHASE_BUSY && runnable->jobs[i]->kind == JOB_MEET)
            queue->busy_left = min_u64(sat_sub(queue->met_at, device->clock), WAITING_STEP_NS);
        if (queue->phase == PHASE_BUSY)
            span = min_u64(span, queue->busy_left);
        else if (queue->gap_left)
            span = min_u64(span, queue->gap_left);
        busy |= queue->phase == PHASE_BUSY;
    }
    if (busy && span)
        charge_owner(runnable->queues[0], device->clock, span);
    device->clock += span;
    for (unsigned i = 0; i < runnable->count; i++) {
        struct queue *queue = runnable->queues[i];
        queue->gap_left = sat_sub(queue->gap_left, span);
        if (queue->phase != PHASE_BUSY)
            continue;
        queue->busy_left = sat_sub(queue->busy_left, span);
        uint64_t done = queue->done;
        bool ended = !queue->busy_left && queue->met_at <= device->clock;
        if (!ended || next_job(queue) != runnable->jobs[i]) // our lease may have expired
            continue;
        queue->phase = PHASE_QUEUED;
        runnable->jobs[i]->time = device->clock;
        atomic_compare_exchange_strong(&queue->done, &done, done + 1);
    }
}

// ---- Choosing the context ----

// Returns when a queue's next job can run, as far as is known at `clock`.
static uint64_t ready_at(const struct queue *queue, uint64_t clock)
{
    const struct job *job = next_job(queue);
    if (!job || job->kind == JOB_TRANSFER) // the link runs those
        return UINT64_MAX;
    if (job->kind != JOB_AWAIT)
        return job->time;
    const struct queue *other = &state->scheduler.queues[job->count % MAX_QUEUES];
    // On one device, the end of the other job is an event too.
    if (other->done < job->value)
        return other->device == queue->device ? UINT64_MAX
                                              : max_u64(job->time, clock) + WAITING_STEP_NS;
    bool known = other->serial && other->queued - job->value < QUEUE_RING;
    return max_u64(job->time, known ? job_at(other, job->value)->time : 0);
}

// Advances a device to its next event.
static void step(const struct round *round, uint32_t position)
{
    struct round_robin *device = &state->scheduler.devices[position];
    struct runnable runnable;
    runnable.count = 0;
    const struct queue *next = NULL;
    uint64_t soonest = round->now;
    if (state->link_rate)
        soonest = min_u64(soonest, link_advance(round, position, device->clock));
    for (unsigned i = 0; i < round->count; i++) {
        struct queue *queue = round->queues[i];
        uint64_t ready = queue->device == position ? ready_at(queue, device->clock) : UINT64_MAX;
        if (ready > device->clock)
            soonest = min_u64(soonest, ready);
        else if (queue->context == device->context)
            add_runnable(&runnable, queue);
        else if (!next || queue->context - device->context < next->context - device->context)
            next = queue; // the differences wrap round, as the order does
    }
    if (next && (!runnable.count || device->clock >= device->slice_end)) {
        device->context = next->context;
        device->queue = (uint32_t)(next - state->scheduler.queues);
        device->clock += SWITCH_NS;
        device->slice_end = device->clock + SLICE_NS;
    } else if (!runnable.count) {
        device->clock = soonest;
    } else {
        if (device->clock >= device->slice_end)
            device->slice_end = device->clock + SLICE_NS;
        start_jobs(round, &runnable, position);
        run_jobs(&runnable, device, sat_sub(min_u64(device->slice_end, soonest), device->clock));
    }
}

// Finds the device with work whose clock is furthest behind. It goes first, so that no job waits
// for something that another device has yet to simulate.
static bool find_oldest_device(const struct round *round, uint32_t *device)
{
    uint64_t oldest = round->now;
    for (unsigned i = 0; i < round->count; i++) {
        const struct queue *queue = round->queues[i];
        if (state->scheduler.devices[queue->device].clock < oldest && next_job(queue)) {
            *device = queue->device;
            oldest = state->scheduler.devices[*device].clock;
        }
    }
    return oldest < round->now;
}

// Simulates a round's queues up to a time, while the lease that was taken at `taken` lasts.
static void run_until(struct round *round, uint64_t until, uint64_t taken)
{
    round->now = until;
    for (uint32_t device = 0; state->engine_lock == taken && find_oldest_device(round, &device);)
        step(round, device);
    // A link has yet to follow its device's last step, which may have gone beyond `until`.
    for (unsigned i = 0; state->link_rate && state->engine_lock == taken && i < round->count; i++) {
        uint32_t device = round->queues[i]->device;
        link_advance(round, device, min_u64(until, state->scheduler.devices[device].clock));
    }
}

void engine_advance(void)
{
    SCOPED_ENGINE_LOCK(now);
    struct round round;
    round.count = 0;
    unsigned alive = 0; // these come first
    for (uint32_t i = 0; i < min_u64(state->scheduler.queues_used, MAX_QUEUES); i++) {
        struct queue *queue = &state->scheduler.queues[i];
        if (!next_job(queue))
            continue;
        round.queues[round.count++] = queue;
        if (owner_is_alive(queue, now)) {
            round.queues[round.count - 1] = round.queues[alive];
            round.queues[alive++] = queue;
        }
    }
    if (alive < round.count)
        run_until(&round, min_u64(now, state->advanced_to + MAX_UNSEEN_NS), now);
    while (round.count > alive)
        reset_queue(round.queues[--round.count]);
    run_until(&round, now, now);
    if (now > state->advanced_to)
        state->advanced_to = now;
}
