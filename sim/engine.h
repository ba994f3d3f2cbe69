// A discrete-event simulation of the devices' time. A device time-slices the contexts round robin,
// and the queues of the context that has it run concurrently while there is room. It is evaluated
// lazily: nothing runs in the background, and each query first advances the simulation to the
// present.
#pragma once

#include "state.h"

// These are an H200's.
enum {
    SLICE_NS = 2090000,
    SWITCH_NS = 155000,
    KERNEL_GAP_NS = 1400,
    STAMP_NS = 2000,
    QUEUE_DEPTH = 1020,
};

enum {
    SAMPLE_NS = 200000000, // the period of NVML's samples
    MAX_CONTEXT_QUEUES = 9,
};

// Names a job. Jobs are numbered from 1 in each queue, so job 0 is always done, and needs no queue.
struct mark {
    struct queue *queue;
    uint64_t job;
};

// Returns a new number for a context. The queues that are opened with it share a time slice.
uint32_t engine_new_context(void);

// Opens a queue on a device for this process, or returns NULL if none is free.
struct queue *queue_open(const struct device *device, uint32_t context);

// Closes a queue, and discards its remaining jobs.
void queue_close(struct queue *queue);

// Only the last QUEUE_RING jobs of a queue can be looked up.
static inline struct job *job_at(const struct queue *queue, uint64_t number)
{
    return &state->scheduler.jobs[queue - state->scheduler.queues][number % QUEUE_RING];
}

static inline struct job *next_job(const struct queue *queue)
{
    uint64_t done = queue->done;
    return done < queue->queued ? job_at(queue, done + 1) : NULL;
}

// Adds a job, and returns its number. One thread at a time may call it.
uint64_t queue_push(struct queue *queue, struct job job);

// Returns a job that waits for another.
static inline struct job job_awaiting(struct mark other)
{
    return (struct job){.kind = JOB_AWAIT,
                        .value = other.job,
                        .count = (uint32_t)(other.queue - state->scheduler.queues)};
}

// Reports whether a job was unfinished when the simulation was last advanced.
static inline bool may_be_pending(struct mark mark)
{
    return mark.job && mark.queue->done < mark.job;
}

// Advances every device's simulation to the present.
void engine_advance(void);

// Returns the busy time in one of the last HISTORY_LENGTH sample periods, which are numbered from
// the epoch.
uint64_t busy_in(const struct history *history, uint64_t period);

// ---- engine_link.c ----

// The queues that had work when the lock was taken.
struct round {
    struct queue *queues[MAX_QUEUES];
    unsigned count;
    uint64_t now;
};

// Runs a device's transfers up to a time. Returns when one next starts or ends, as far as is known.
uint64_t link_advance(const struct round *round, uint32_t device, uint64_t until);

// ---- engine_wait.c ----

bool job_is_done(struct mark mark);

// Sleeps for a time in which a job is sure not to finish.
void sleep_towards(struct mark mark);

// Sleeps while a queue is full.
void queue_wait_for_space(struct queue *queue);
