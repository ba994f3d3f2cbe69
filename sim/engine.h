// A discrete-event simulation of the devices' time. Each context has a queue of jobs, and a device
// time-slices the contexts round robin. It is evaluated lazily: nothing runs in the background, and
// each query first advances the simulation to the present.
#pragma once

#include "state.h"

enum {
    SLICE_NS = 2000000,
    SWITCH_NS = 25000,
    KERNEL_GAP_NS = 1000,
    QUEUE_DEPTH = 1024,
    SAMPLE_NS = 200000000, // the period of NVML's samples
};

// Opens a queue on a device for this process, or returns NULL if none is free.
struct queue *queue_open(const struct device *device);

// Closes a queue, and discards its remaining jobs.
void queue_close(struct queue *queue);

// Jobs are numbered from 1, so job 0 is always done. Only the last QUEUE_RING can be looked up.
static inline struct job *job_at(const struct queue *queue, uint64_t number)
{
    return &state->jobs[queue - state->queues][number % QUEUE_RING];
}

// Adds a job, and returns its number. One thread at a time may call it.
uint64_t queue_push(struct queue *queue, struct job job);

// Advances every device's simulation to the present.
void engine_advance(void);

// Sleeps until a job is done.
void queue_wait(const struct queue *queue, uint64_t number);

// Sleeps while a queue is full.
void queue_wait_for_space(const struct queue *queue);

// Returns the busy time in one of the last HISTORY_LENGTH sample periods, which are numbered from
// the epoch.
uint64_t busy_in(const struct history *history, uint64_t period);
