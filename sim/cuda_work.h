// Streams, events and the work that is submitted to them.
#pragma once

#include "cuda_sim.h"

// A vector clock: how much of each stream's captured work precedes some point. It detects streams
// that were not joined. Beyond CLOCK_ENTRIES streams, entries are shared.
enum { CLOCK_ENTRIES = 32 };
struct vector_clock {
    uint32_t counters[CLOCK_ENTRIES];
};

struct CUstream_st {
    struct object object;
    unsigned flags;
    uint64_t thread;           // the owning thread, for a per-thread default stream
    _Atomic uint64_t last_job; // in its context's queue
    struct capture *_Atomic capture;
    unsigned clock_index;
    struct vector_clock clock;
};

struct CUevent_st {
    struct object object;
    unsigned flags;
    uint64_t time;       // zero until it is recorded
    uint64_t job;        // the job that it waits for; zero once `time` is final
    uint64_t capture_id; // the capture in which it was last recorded, if any
    struct vector_clock clock;
};

// One side of a copy.
struct place {
    CUdeviceptr address;
    size_t pitch;
    CUmemorytype type;
};

// One operation, as submitted to a stream or stored in a graph node.
struct work {
    int type; // a graph node type
    union {
        struct {
            uint64_t duration, growth, meeting;
        } kernel;
        struct {
            struct place to, from;
            size_t width, height;
        } copy;
        struct {
            CUdeviceptr to;
            size_t count, width;
            uint32_t value;
        } set;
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

// Applies an operation's effects on memory, which take no simulated time.
CUresult apply_side_effects(CUcontext context, const struct work *work);

// How long some work keeps a device busy.
uint64_t duration_of(const struct work *work);

// Queues a job on a stream. The caller has called wait_for_queue_space.
CUresult stream_push(CUstream stream, struct job job);

// Makes a stream wait for a job of its own context.
void stream_follow(CUstream stream, uint64_t job);

bool job_is_done(CUcontext context, uint64_t job);

// These sleep. The caller must not hold the lock.
void wait_for_queue_space(CUcontext context);
void wait_for_job(CUcontext context, uint64_t job);

// Like wait_for_job, and then trims the pools to their release thresholds, as synchronizing calls
// do.
CUresult synchronize_job(CUcontext context, uint64_t job);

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

CUresult perform_copy(const struct work *work);
CUresult kernel_work(const CUDA_KERNEL_NODE_PARAMS *launch, CUcontext context, struct work *work);
