// Streams, events and the work that is submitted to them.
#pragma once

#include "cuda_sim.h"
#include "product.h"

// A vector clock: how much of each stream's captured work precedes some point. It detects streams
// that were not joined. Beyond CLOCK_ENTRIES streams, entries are shared.
enum { CLOCK_ENTRIES = 32 };
struct vector_clock {
    uint32_t counters[CLOCK_ENTRIES];
};

// Where and when some work was submitted. As a scope, it stands for all the work of that stream up
// to then, or of the context if there is no stream.
struct origin {
    CUcontext context;
    CUstream stream;
    uint32_t serial; // the stream's
    uint64_t sequence;
};

// Any number of jobs.
struct mark_list {
    struct mark *marks;
    size_t count;
};

struct CUstream_st {
    struct object object;
    unsigned flags;
    int priority;                    // it is reported, and has no effect
    uint64_t thread;                 // the owning thread, for a per-thread default stream
    struct channel *_Atomic channel; // NULL until it has work
    uint64_t last_job;               // in that channel
    uint64_t awaited_legacy_job;
    bool ends_with_transfer;
    struct capture *_Atomic capture;
    unsigned clock_index;
    struct vector_clock clock;
};

struct CUevent_st {
    struct object object;
    unsigned flags;
    uint64_t time;         // zero until it is recorded
    struct mark mark;      // the job that it waits for; none once `time` is final
    struct mark_list more; // further jobs, if it has recorded a whole context
    struct origin scope;
    uint64_t capture_id; // the capture in which it was last recorded, if any
    struct vector_clock clock;
};

// One side of a copy.
struct place {
    CUdeviceptr address;
    size_t pitch;
    CUmemorytype type;
};

struct copy {
    struct place to, from;
    size_t width, height;
    bool crosses_link, is_pageable;
    enum direction direction; // if it crosses the link
    void *staging;            // a copy of its pageable source, which it owns
};

struct fill {
    CUdeviceptr to;
    size_t count, width;
    uint32_t value;
    bool is_kernel; // the kernel "total" is a fill of one word
};

// The first four parameters of the kernel "add".
struct addition {
    uint64_t address, bytes, stride, value;
};

// What a kernel does to memory.
enum action { ACTION_NONE, ACTION_FAULT, ACTION_MULTIPLY, ACTION_ADD };

// One operation, as submitted to a stream or stored in a graph node.
struct work {
    int type; // a graph node type
    union {
        struct {
            uint64_t duration, growth, meeting, blocks;
            enum action action;
            union {
                struct product product;
                struct addition addition;
            };
        } kernel;
        struct copy copy;
        struct fill set;
        struct block *block; // the block that it allocates or frees
        CUgraph child;
    };
};

// ---- cuda_streams.c ----

// Resolves a non-null stream handle in place. The two default streams need a current context.
CUresult stream_at(CUstream *stream);

// Like stream_at, for a call that would queue work or wait.
CUresult usable_stream(CUstream *stream);

// Submits a kernel, a copy or a memset, or adds it to the stream's capture.
CUresult submit(CUstream stream, const struct work *work);

// Takes the memory by which a kernel grows its context, as a launch does.
CUresult grow_for(CUcontext context, const struct work *work);

// Returns the job that takes the time of a kernel, a copy or a memset.
struct job job_of(const struct work *work, const struct device *device);

// How long some work keeps a device busy.
uint64_t duration_of(const struct work *work);

// How many of a device's multiprocessors it occupies.
uint16_t width_of(const struct work *work, const struct device *device);

// ---- cuda_channels.c ----

// Jobs that a call waits for.
struct marks {
    struct mark all[MAX_CONTEXT_QUEUES];
};

bool channels_open(CUcontext context);
void channels_close(CUcontext context);

// Queues a job on a stream. The caller has called wait_for_queue_space.
CUresult stream_push(CUstream stream, struct job job);

struct mark stream_last_mark(CUstream stream);

// Makes a stream's later work wait for a job.
CUresult stream_await(CUstream stream, struct mark mark);

// Gives a job that ends with the work that a new job in the stream would follow.
CUresult stream_end(CUstream stream, struct mark *mark);

// Notes that an event needs the time at which a job ends.
void channel_keep_time(CUcontext context, struct mark mark);

// What synchronizing with a stream or a context waits for.
struct marks work_of_stream(CUstream stream);
struct marks work_of_context(CUcontext context);

// Sleeps while a stream's channel is full. The caller must not hold the lock.
void wait_for_queue_space(CUstream stream);

// ---- cuda_waits.c ----

// These report whether work has finished.
bool poll_job(struct mark mark);
bool marks_are_done(struct marks marks);

// Adds a job, unless it is known to have finished.
CUresult mark_list_add(struct mark_list *list, struct mark mark);
void mark_list_clear(struct mark_list *list);

#define SCOPED_MARK_LIST(name) __attribute__((cleanup(mark_list_clear))) struct mark_list name = {0}

// Adds the work of a context, and with strict memory that of its green contexts.
CUresult list_work(CUcontext context, struct mark_list *list);

// These sleep. The caller must not hold the lock.
void wait_for_job(struct mark mark);
void wait_for_marks(struct marks marks);
void wait_for_mark_list(const struct mark_list *list);

// With strict memory, waits for the contexts that can use an allocation, if a context owns it.
CUresult wait_before_freeing(CUdeviceptr address);

// Ends a synchronizing call that has waited: trims the pools to their release thresholds, and
// returns the work's outcome.
CUresult end_synchronize(const struct origin *scope);

// ---- cuda_effects.c ----

bool has_effect(const struct work *work);

// Without strict memory, work has its effect when it is submitted.
CUresult effect_apply_now(CUstream stream, const struct work *work);

// Queues a job, at whose end `work` has its effect. It takes over what the work holds, even if it
// fails. The caller has called wait_for_queue_space.
CUresult effect_queue(CUstream stream, struct job job, const struct work *work);

// Releases what some work holds: its staging buffer, or the block that it allocates or frees.
void effect_abandon(const struct work *work);

// Applies the effects of the jobs that are known to have ended.
void effects_apply(void);

// Applies those of all jobs that have ended by now. It precedes any change to what work can reach.
void effects_catch_up(void);

// Catches up, and drops the remaining effects of a context that is being destroyed.
void effects_discard(CUcontext context);

// Faults in a little of the host memory that a running copy will write, so that less of its cost
// falls after its end. Returns false if there is nothing to do.
bool effects_prepare(void);

// ---- cuda_failures.c ----

struct origin new_origin(CUstream stream);

// Returns the scope of what has been submitted to a stream, or to a context if `stream` is NULL.
struct origin work_so_far(CUcontext context, CUstream stream);

// Shortens a copy, and records its failure, if the GPU was set to fail it at the time that it ran.
CUresult inject_copy_failure(const struct origin *origin, struct copy *copy, uint64_t time);
void forget_copy_failures(CUcontext context);

// Returns the result of a call that has waited for or queried the work in a scope.
CUresult outcome_of(const struct origin *scope, bool finished);

// ---- cuda_transfers.c ----

enum sync_mode { ASYNCHRONOUS, SYNCHRONOUS };

CUresult submit_transfer(struct work *work, CUstream stream, enum sync_mode sync_mode);

// ---- cuda_access.c ----

// What reads or writes memory.
struct accessor {
    CUcontext context;
    bool is_kernel; // or else a copy engine
    bool is_check;  // it only validates the addresses
};

CUresult perform_copy(const struct accessor *accessor, const struct copy *copy);
CUresult perform_fill(const struct accessor *accessor, const struct fill *fill);
CUresult perform_addition(const struct accessor *accessor, const struct addition *addition);

// Faults in the next pages of a copy's target from an offset, and returns the offset after them.
size_t prefault_copy(CUcontext context, const struct copy *copy, size_t offset);

// ---- cuda_events.c ----

// Copies finished jobs' end times into a context's events, before the ring buffer overwrites them.
void resolve_event_times(CUcontext context);

// ---- cuda_capture.c ----

// Fails, and invalidates the affected captures, if a "potentially unsafe" call is forbidden now.
CUresult check_safe(void);

// The same for calls that wait for a whole context, its legacy stream, one stream, or an event.
CUresult check_context_idle(CUcontext context);
CUresult check_legacy_usable(CUcontext context);
CUresult check_not_capturing(CUstream stream);
CUresult check_event_outside(CUevent event);

CUresult capture_graph(CUstream stream, CUgraph *graph);
CUresult capture_work(CUstream stream, const struct work *work);
CUresult capture_record(CUstream stream, CUevent event);
CUresult capture_wait(CUstream stream, CUevent event);
void capture_leave(CUstream stream);

// ---- Others ----

CUresult perform_product(const struct accessor *kernel, const struct product *product);
uint64_t product_duration(const struct product *product);
CUresult kernel_work(const CUDA_KERNEL_NODE_PARAMS *launch, CUcontext context, struct work *work);
