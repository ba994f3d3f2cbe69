#include "meter.h"

#include <stdlib.h>

#include "budget.h"

enum {
    // Launches further apart than this are timed apart.
    CLOSE_NS = 50000,
    // The end of a batch is recorded after every launch, except among short kernels that have been
    // coming in close succession. Then it is left to whatever seals the batch.
    DEFER_AFTER = 8,
    SHORT_NS = 100000,
    // One batch in so many is a single launch, which corrects the estimates that the others rely
    // on.
    ALONE_ONE_IN = 16,
    // A device is idle for about this long between two kernels.
    KERNEL_GAP_NS = 1000,
    // An event's time may be this far from the host's idea of it.
    SLACK_NS = 20000,
    MOST_TRUST = 4096,
    // What a program does after a pause may be unlike what it did before.
    TRUST_AFTER_PAUSE = 14,
    // A launch into an idle stream takes up to this long to reach the device.
    LAUNCH_NS = 20000,
};

struct meter *meter_of(struct share *share)
{
    struct meter *meter = share->meter, *none = NULL;
    if (meter || !(meter = calloc(1, sizeof *meter)))
        return meter;
    meter->share = share;
    meter->dice = (uint32_t)now_ns();
    meter->spare = meter->batches;
    for (int i = 1; i < MAX_BATCHES; i++)
        meter->batches[i - 1].next = &meter->batches[i];
    if (!atomic_compare_exchange_strong(&share->meter, &none, meter))
        free(meter);
    return share->meter;
}

// ---- Events ----

static bool record(struct marker *marker, const struct lane *lane)
{
    if (marker->context != lane->context) {
        bool made = backend_create_event(lane->context, &marker->event, marker->context != NULL);
        marker->context = made ? lane->context : NULL;
    }
    return marker->context && backend_record_event(marker->event, lane->stream);
}

static bool elapsed(struct marker from, struct marker to, int64_t *ns)
{
    return from.context && from.context == to.context &&
           backend_elapsed_ns(from.event, to.event, ns);
}

// ---- Filling batches ----

struct lane *meter_lane(struct meter *meter, gpu_context context, gpu_stream stream)
{
    pthread_t thread = stream == backend_per_thread_stream ? pthread_self() : 0;
    struct lane *unused = NULL;
    EACH_LANE (lane, meter) {
        if (lane->stream == stream && lane->context == context && lane->thread == thread)
            return lane;
        if (!lane->first && (!unused || lane->returned < unused->returned))
            unused = lane;
    }
    if (unused)
        *unused = (struct lane){.context = context, .stream = stream, .thread = thread};
    return unused;
}

static void record_end(struct lane *lane, struct batch *batch)
{
    if (!record(&batch->end, lane))
        batch->opened = 0; // it cannot be measured
    batch->sealed = now_ns();
    batch->open = false;
}

void meter_seal(struct lane *lane, enum sealing sealing)
{
    struct batch *batch = lane->last;
    if (sealing == END_RUN)
        lane->run = 0;
    if (!batch || !batch->open)
        return;
    SCOPED_CONTEXT(lane->context);
    record_end(lane, batch);
}

static struct batch *open_batch(struct meter *meter, struct lane *lane, uint64_t now)
{
    struct batch *batch = meter->spare;
    if (!batch || !record(&batch->start, lane))
        return NULL;
    meter->spare = batch->next;
    *batch = (struct batch){.start = batch->start, .end = batch->end, .opened = now};
    *(lane->first ? &lane->last->next : &lane->first) = batch;
    lane->last = batch;
    lane->batches++;
    meter->in_flight++;
    meter->dice = meter->dice * 1664525 + 1013904223;
    batch->alone = (meter->dice >> 16) % ALONE_ONE_IN == 0;
    return batch;
}

static void add_weight(struct lane *lane, struct batch *batch, uint64_t weight, unsigned launches)
{
    batch->weight += weight;
    batch->stands_for += launches;
    lane->weight += weight;
    lane->launches += launches;
    batch->due = lane->due += weight;
}

void meter_begin(struct meter *meter, struct launch *launch, uint64_t size, uint64_t now)
{
    struct estimate estimate = estimates_take(&meter->estimates, launch->kind);
    int64_t prepaid = budget_charge(meter->share, estimate.ns);
    struct lane *lane = launch->lane;
    if (!lane)
        return;
    lane->run = now - lane->returned < CLOSE_NS ? lane->run : 0;
    struct batch *batch = lane->last;
    if (batch && lane->run && estimate.measured && !batch->alone && batch->count < BATCH_LAUNCHES &&
        batch->predicted + estimate.ns <= size) {
        batch->idle += excess(now, max_u64(lane->due, lane->returned));
    } else {
        if (batch && batch->open)
            record_end(lane, batch);
        meter_collect(meter);
        if (size && !lane->run && !meter->in_flight)
            meter->trust = (unsigned)min_u64(meter->trust, TRUST_AFTER_PAUSE);
        if (!(batch = open_batch(meter, lane, now = now_ns())))
            return;
        batch->sample = !size;
        batch->alone |= batch->sample || !estimate.measured;
    }
    batch->launches[batch->count++] = estimate;
    batch->kernels += launch->kernels;
    batch->predicted += estimate.ns;
    batch->prepaid += prepaid;
    batch->unreturned++;
    lane->due = max_u64(lane->due, now);
    add_weight(lane, batch, estimate.ns, 1);
    lane->run++;
    launch->batch = batch;
}

void meter_extrapolate(const struct launch *launch, unsigned launches)
{
    add_weight(launch->lane, launch->batch, launch->batch->predicted * launches, launches);
}

void meter_end(struct meter *meter, const struct launch *launch, bool launched)
{
    struct lane *lane = launch->lane;
    struct batch *batch = launch->batch;
    struct estimate estimate = batch->launches[batch->count - 1];
    batch->unreturned--;
    batch->returned = lane->returned = now_ns();
    if (!batch->began)
        batch->began = batch->returned;
    if (!launched && batch->count == 1)
        batch->opened = 0; // or a failure would pass for a short kernel
    // No other thread could seal a thread's own stream.
    batch->open = meter->kept && lane->run > DEFER_AFTER && batch == lane->last && !batch->alone &&
                  estimate.ns < SHORT_NS && !lane->thread;
    if (!batch->open)
        record_end(lane, batch);
    if (!launched)
        batch->prepaid += budget_charge(meter->share, -(int64_t)estimate.ns);
}

// ---- Collecting them ----

// When a batch ended, by the host's clock. Each batch narrows down how the two clocks relate.
static uint64_t end_time(struct meter *meter, struct batch *batch, uint64_t span, uint64_t now)
{
    int64_t since = 0;
    uint64_t end =
        elapsed(meter->anchor, batch->end, &since) ? meter->anchor_time + (uint64_t)since : 0;
    end = min_u64(max_u64(end, max_u64(batch->opened + span, batch->seen_running)), now);
    struct marker old = meter->anchor;
    meter->anchor = batch->end;
    meter->anchor_time = end;
    batch->end = old;
    return end;
}

// The part of a batch's span in which its stream was not waiting for the host. Estimates have a say
// only if the batch ended when they said it would, so a kernel that runs long is charged in full.
static uint64_t working_time(const struct batch *batch, uint64_t span, uint64_t end)
{
    // Nothing runs until the launch call is over. In a kernel's first, the driver also loads it.
    uint64_t idle = excess(batch->began, end - span);
    if (batch->launches[0].measured) // bounded, as CUDA_LAUNCH_BLOCKING puts the kernel in the call
        idle = min_u64(idle, min_u64(LAUNCH_NS, span / 3));
    if (end <= max_u64(batch->due, batch->sealed) + SLACK_NS)
        idle += batch->idle + excess(batch->sealed, max_u64(batch->due, batch->returned));
    return max_u64(excess(span, idle), min_u64(span, batch->predicted - batch->predicted / 8));
}

static void learn(struct meter *meter, const struct batch *batch, uint64_t worked)
{
    double ratio = (double)worked / (double)batch->predicted;
    for (const struct estimate *launch = batch->launches; launch < batch->launches + batch->count;
         launch++)
        estimates_learn(&meter->estimates, launch->kind, (uint64_t)(launch->ns * ratio));
    bool surprise = batch->launches[0].measured && worked > 4 * batch->predicted + 10 * SLACK_NS;
    meter->trust = surprise ? meter->trust / 4
                            : (unsigned)min_u64(meter->trust + batch->stands_for, MOST_TRUST);
}

// Returns when the batch ended.
static uint64_t settle(struct meter *meter, struct batch *batch, uint64_t now)
{
    int64_t measured;
    if (!batch->opened || !elapsed(batch->start, batch->end, &measured))
        return now;
    uint64_t span = measured > 0 ? (uint64_t)measured : 1, end = end_time(meter, batch, span, now);
    uint64_t worked = working_time(batch, span, end);
    learn(meter, batch, worked);
    if (batch->sample)
        return end;
    uint64_t own = min_u64(worked, budget_cover(meter->share, excess(end, worked), end));
    uint64_t gaps = min_u64((uint64_t)batch->kernels * KERNEL_GAP_NS, own / 2);
    budget_charge(meter->share, (int64_t)(own - gaps) - batch->prepaid);
    time_of(meter->share)->used_ns += own - gaps;
    meter->used += own;
    meter->gaps += gaps;
    return end;
}

static void retire(struct meter *meter, struct lane *lane, uint64_t end)
{
    struct batch *batch = lane->first;
    if (!(lane->first = batch->next))
        lane->last = NULL;
    lane->batches--;
    lane->launches -= batch->stands_for;
    lane->weight -= batch->weight;
    lane->due = (lane->first ? max_u64(end, lane->first->opened) : end) + lane->weight;
    batch->next = meter->spare;
    meter->spare = batch;
    meter->in_flight--;
    meter->idle_since = max_u64(meter->idle_since, end);
}

static void collect_lane(struct meter *meter, struct lane *lane)
{
    for (struct batch *batch; (batch = lane->first) && !batch->open && !batch->unreturned;) {
        uint64_t before = now_ns();
        if (batch->end.context && backend_event_is_pending(batch->end.event)) {
            batch->seen_running = before;
            return;
        }
        retire(meter, lane, settle(meter, batch, now_ns()));
    }
}

void meter_collect(struct meter *meter)
{
    if (!meter->in_flight)
        return;
    SCOPED_RELAXED_CAPTURE();
    EACH_LANE (lane, meter)
        collect_lane(meter, lane);
}

bool meter_knows(const struct meter *meter, gpu_context context)
{
    for (const struct batch *batch = meter->batches; batch < meter->batches + MAX_BATCHES; batch++)
        if (batch->start.context == context || batch->end.context == context)
            return true;
    return meter->anchor.context == context;
}

void meter_abandon(struct meter *meter, gpu_context context)
{
    EACH_LANE (lane, meter) {
        while (lane->context == context && lane->first && !lane->first->unreturned)
            retire(meter, lane, now_ns());
    }
    for (struct batch *batch = meter->batches; batch < meter->batches + MAX_BATCHES; batch++) {
        if (batch->start.context == context)
            batch->start.context = NULL;
        if (batch->end.context == context)
            batch->end.context = NULL;
    }
    if (meter->anchor.context == context)
        meter->anchor.context = NULL;
}

uint64_t lane_backlog(const struct lane *lane, uint64_t now)
{
    return lane->first ? max_u64(excess(lane->due, now), lane->weight - lane->first->weight) : 0;
}

void meter_excuse(struct meter *meter, struct lane *lane)
{
    const struct batch *oldest = lane->first;
    uint64_t each = (oldest->seen_running - oldest->opened) / oldest->count;
    for (unsigned i = 0; i < oldest->count; i++)
        estimates_learn(&meter->estimates, oldest->launches[i].kind, each);
    for (struct batch *batch = lane->first; batch; batch = batch->next)
        batch->weight = batch->stands_for = 0;
    lane->due = lane->weight = lane->launches = 0;
}

bool lane_is_stuck_on_other(const struct lane *lane, uint32_t kind)
{
    const struct batch *batch = lane->first;
    for (unsigned i = 0; !batch->stands_for && i < batch->count; i++)
        if (batch->launches[i].kind == kind)
            return false;
    return !batch->stands_for;
}
