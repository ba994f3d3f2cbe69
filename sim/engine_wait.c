// Waits for jobs. A real driver spins. This sleeps for as long as a job is sure to take, so that a
// few cores can serve many processes.
#include "engine.h"

enum {
    POLL_NS = 20000,
    MAX_SLEEP_NS = 10000000,
    REFILL_NS = 500000,
    MAX_AWAIT_DEPTH = 2,
};

// Returns a lower bound on the device time that a queue needs to finish a job, but at most `cap`.
static uint64_t min_work_left(struct mark mark, uint64_t cap, unsigned depth)
{
    const struct queue *queue = mark.queue;
    uint64_t total = 0;
    for (uint64_t first = queue->done + 1, at = first; at <= mark.job && total < cap; at++) {
        const struct job *job = job_at(queue, at);
        if (job->kind == JOB_AWAIT && depth < MAX_AWAIT_DEPTH) {
            struct mark other = {&state->scheduler.queues[job->count % MAX_QUEUES], job->value};
            total = max_u64(total, min_work_left(other, cap, depth + 1));
        } else if (job->kind == JOB_STAMP) {
            total += STAMP_NS;
        } else if (job->kind == JOB_TRANSFER) {
            bool started = at == first && queue->phase != PHASE_QUEUED;
            total += min_u64(started ? queue->busy_left : job->value, cap);
        } else if (job->kind != JOB_RUN) {
            total += POLL_NS;
        } else if (at == first && queue->phase != PHASE_QUEUED) {
            total += queue->gap_left + min_u64(queue->busy_left, cap);
        } else {
            total += (uint64_t)job->count * KERNEL_GAP_NS + min_u64(job->value, cap);
        }
    }
    return min_u64(total, cap);
}

// Returns the last job before a queue gives up the device, which it does for a transfer.
static struct mark end_of_slice_work(struct queue *queue)
{
    uint64_t last = state->link_rate ? queue->done : queue->queued;
    while (last < queue->queued && job_at(queue, last + 1)->kind != JOB_TRANSFER)
        last++;
    return (struct mark){queue, last};
}

// Returns a lower bound on the time until a queue's context has its device.
static uint64_t min_wait_for_slice(const struct queue *queue)
{
    const struct round_robin *device = &state->scheduler.devices[queue->device % MAX_DEVICES];
    uint64_t switching = sat_sub(device->clock, state->advanced_to);
    const struct job *job = next_job(queue);
    if (job && job->kind == JOB_TRANSFER)
        return 0;
    if (device->context == queue->context)
        return switching;
    struct queue *running = &state->scheduler.queues[device->queue % MAX_QUEUES];
    uint64_t slice_left = sat_sub(device->slice_end, device->clock);
    return switching + min_work_left(end_of_slice_work(running), slice_left, 0);
}

static uint64_t min_time_left(struct mark mark, uint64_t cap)
{
    return min_u64(min_wait_for_slice(mark.queue) + min_work_left(mark, cap, 0), cap);
}

bool job_is_done(struct mark mark)
{
    if (may_be_pending(mark))
        engine_advance();
    return !may_be_pending(mark);
}

void sleep_towards(struct mark mark)
{
    sleep_ns(min_time_left(mark, MAX_SLEEP_NS));
}

void queue_wait_for_space(struct queue *queue)
{
    if (queue->queued - queue->done < QUEUE_DEPTH)
        return;
    // Waking for each short job would cost about as much as spinning, so this sleeps for several.
    engine_advance();
    while (queue->queued - queue->done >= QUEUE_DEPTH) {
        uint64_t first = min_time_left((struct mark){queue, queue->done + 1}, MAX_SLEEP_NS);
        uint64_t many =
            min_time_left((struct mark){queue, queue->done + QUEUE_DEPTH / 8}, REFILL_NS);
        sleep_ns(max_u64(first, many));
        engine_advance();
    }
}
