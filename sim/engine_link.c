// A device's link to the host. Its copy engines run transfers whichever context has the device, and
// the transfers in one direction share the rate equally.
#include "engine.h"

// The percentage of its rate that a direction keeps while the other is busy too.
static const uint64_t duplex_percent[DIRECTIONS] = {[TO_DEVICE] = 50, [TO_HOST] = 80};

// The transfers of one device that are running at its link's clock.
struct traffic {
    struct queue *queues[MAX_QUEUES];
    enum direction directions[MAX_QUEUES];
    unsigned count, counts[DIRECTIONS];
    uint64_t next_start; // of a transfer that is not running yet
};

static void find_traffic(const struct round *round, uint32_t device, struct traffic *traffic)
{
    traffic->count = traffic->counts[TO_DEVICE] = traffic->counts[TO_HOST] = 0;
    traffic->next_start = UINT64_MAX;
    for (unsigned i = 0; i < round->count; i++) {
        struct queue *queue = round->queues[i];
        const struct job *job = queue->device == device ? next_job(queue) : NULL;
        if (!job || job->kind != JOB_TRANSFER)
            continue;
        uint64_t start = max_u64(job->time, job_at(queue, queue->done)->time);
        if (start > state->link_clocks[device]) {
            traffic->next_start = min_u64(traffic->next_start, start);
            continue;
        }
        if (queue->phase == PHASE_QUEUED) {
            queue->phase = PHASE_BUSY;
            queue->busy_left = job->value;
            queue->gap_left = queue->met_at = 0;
        }
        enum direction direction = job->count % DIRECTIONS;
        traffic->counts[direction]++;
        traffic->directions[traffic->count] = direction;
        traffic->queues[traffic->count++] = queue;
    }
}

// Returns how long a running transfer takes, as a percentage of its time on an idle link.
static uint64_t slowdown(const struct traffic *traffic, unsigned index)
{
    enum direction direction = traffic->directions[index];
    bool duplex = traffic->counts[TO_DEVICE] && traffic->counts[TO_HOST];
    return traffic->counts[direction] * (duplex ? 100 * 100 / duplex_percent[direction] : 100);
}

static uint64_t next_event(const struct traffic *traffic, uint64_t clock)
{
    uint64_t soonest = traffic->next_start;
    for (unsigned i = 0; i < traffic->count; i++) {
        uint64_t left = sat_mul(traffic->queues[i]->busy_left, slowdown(traffic, i));
        soonest = min_u64(soonest, clock + sat_add(left, 99) / 100);
    }
    return soonest;
}

static void run_traffic(const struct traffic *traffic, uint64_t *clock, uint64_t until)
{
    uint64_t span = until - *clock;
    *clock = until;
    for (unsigned i = 0; i < traffic->count; i++) {
        struct queue *queue = traffic->queues[i];
        uint64_t done = queue->done;
        struct job *job = next_job(queue);
        if (!job || job->kind != JOB_TRANSFER || queue->phase != PHASE_BUSY)
            continue; // our lease has expired
        queue->busy_left = sat_sub(queue->busy_left, sat_mul(span, 100) / slowdown(traffic, i));
        if (queue->busy_left)
            continue;
        queue->phase = PHASE_QUEUED;
        job->time = until;
        atomic_compare_exchange_strong(&queue->done, &done, done + 1);
    }
}

uint64_t link_advance(const struct round *round, uint32_t device, uint64_t until)
{
    uint64_t *clock = &state->link_clocks[device];
    struct traffic traffic;
    while (true) {
        find_traffic(round, device, &traffic);
        uint64_t event = next_event(&traffic, *clock);
        if (*clock >= until && event > *clock)
            return event;
        run_traffic(&traffic, clock, max_u64(*clock, min_u64(event, until)));
    }
}
