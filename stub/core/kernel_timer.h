// Measures the time that this process's work takes on one device.
//
// Launches that follow each other closely in a stream form a batch, which lies between two events.
// A batch is charged by estimate as it grows, and by its events once it is over. Nothing here ever
// waits for the device.
#pragma once

#include "backend.h"
#include "estimates.h"
#include "share.h"

enum { MAX_STREAM_QUEUES = 32, MAX_BATCHES = 256, BATCH_LAUNCHES = 32 };

// An event, which is made when it is first needed.
struct timing_event {
    gpu_event event;
    gpu_context context;
};

// Times are the host's, in nanoseconds.
struct batch {
    struct batch *next;
    struct timing_event start, end;
    uint64_t opened, sealed;  // before the start was recorded, and after the end last was
    uint64_t seen_running;    // when it was last found not to be over
    uint64_t due;             // when it would be over, if the estimates were right
    uint64_t predicted;       // the sum of those
    uint64_t idle;            // what the stream would then have spent waiting for the host
    uint64_t began, returned; // when its first and its last launch call returned
    uint64_t weight;          // what it takes of the window
    int64_t precharged;
    unsigned count, kernels;
    unsigned represented;     // launches, with those that were let by unmeasured after it
    unsigned calls_in_driver; // launch calls that are in the driver now
    bool open;                // the end has not been recorded since the last launch
    bool single;              // it is one launch, and takes no more
    bool is_sample;           // of a tenant that is not being charged
    struct estimate launches[BATCH_LAUNCHES];
};

// A stream that has work in flight, or lately had.
struct stream_queue {
    gpu_context context;
    gpu_stream stream;
    pthread_t thread; // for a thread's own default stream
    struct batch *first, *last;
    uint64_t due, weight; // of all its batches
    unsigned batches, launches;
    uint64_t returned; // when the last launch call did
    unsigned burst;    // launches in close succession up to that one
};

struct kernel_timer {
    struct share *share;
    struct mutex lock; // guards the rest, and is never held during a launch call of the program's

    struct stream_queue queues[MAX_STREAM_QUEUES];
    struct batch batches[MAX_BATCHES], *free_batches;
    unsigned in_flight; // batches
    atomic_bool polled; // the keeper looks after them, so they may be left open
    uint64_t idle_since;

    // It ties the device's clock to the host's.
    struct timing_event anchor;
    uint64_t anchor_time;

    struct estimates estimates;
    unsigned confidence; // about how many launches have lately gone as they were estimated to
    uint32_t rng;

    // Since the last report: time measured, and how much of that was between kernels.
    uint64_t used, gaps;

    // gate.c and timeslice.c keep these.
    unsigned slice_waiters, long_pauses;
    bool throttled;
    uint64_t slice_wait_ns, held_until, stepping_since;
    uint32_t reported_flags, reported_changes;
    uint64_t reported_at;
    bool reported_quiet;
};

#define EACH_STREAM_QUEUE(queue, timer)                                                            \
    for (struct stream_queue *queue = (timer)->queues;                                             \
         queue < (timer)->queues + MAX_STREAM_QUEUES; queue++)

// One launch on its way through.
struct launch {
    gpu_stream stream; // never null
    uint32_t kind;
    unsigned kernels;

    struct kernel_timer *timer; // NULL if it is not measured
    struct stream_queue *queue;
    struct batch *batch;
};

// Returns the share's meter, or NULL if host memory is short.
struct kernel_timer *timer_of(struct share *share);

// The rest need the lock.

// Returns a stream's lane, or NULL if too many have work in flight.
struct stream_queue *timer_queue(struct kernel_timer *timer, gpu_context context,
                                 gpu_stream stream);

// Puts a launch in a batch of about `size` nanoseconds, just before it is made. A size of zero
// makes it a sample, which is charged nothing. It leaves `launch->batch` NULL if it cannot.
void timer_begin(struct kernel_timer *timer, struct launch *launch, uint64_t size, uint64_t now);
void timer_end(struct kernel_timer *timer, const struct launch *launch, bool launched);

// Has a sample stand for so many more launches like it.
void timer_extrapolate(const struct launch *launch, unsigned launches);

// Records the end of a lane's last batch, so that it can be collected. With END_BURST the next
// launch starts another, and a launch that is under way does not leave its batch open.
enum sealing { KEEP_BURST, END_BURST };
void timer_seal(struct stream_queue *queue, enum sealing sealing);

// Whether the meter has events of a context.
bool timer_uses_context(const struct kernel_timer *timer, gpu_context context);

// Charges the batches that are over.
void timer_collect(struct kernel_timer *timer);

// Gives up on the batches of a context that has been destroyed. Their estimates stay charged.
void timer_abandon_context(struct kernel_timer *timer, gpu_context context);

// The work that a lane has still to do, by estimate.
uint64_t queue_backlog(const struct stream_queue *queue, uint64_t now);

// When a lane's oldest batch should be over.
static inline uint64_t queue_first_due(const struct stream_queue *queue)
{
    return queue->due - min_u64(queue->due, queue->weight - queue->first->weight);
}

// Stops counting a lane's batches as backlog, and expects more like the oldest to take as long as
// it has.
void timer_ignore_stalled(struct kernel_timer *timer, struct stream_queue *queue);

// Whether its oldest batch has been excused, and has no launch of a kind.
bool queue_is_stalled_on_other_kind(const struct stream_queue *queue, uint32_t kind);
