// Streams, and what goes into them.
#pragma once

#include "cuda_sim.h"

// How much captured work of each stream comes before some point. Streams past the last lane share.
enum { CLOCK_ENTRIES = 32 };
struct vector_clock {
    uint32_t counters[CLOCK_ENTRIES];
};

struct CUstream_st {
    struct object object;
    unsigned flags;
    uint64_t thread;           // whose own default stream it is, if any
    _Atomic uint64_t last_job; // in its context's queue
    struct capture *_Atomic capture;
    unsigned clock_index;
    struct vector_clock clock;
};

struct CUevent_st {
    struct object object;
    unsigned flags;
    uint64_t time;       // zero until it is recorded
    uint64_t job;        // whose end is its time, if that is later; zero once that is known
    uint64_t capture_id; // in which it was last recorded, if any
    struct vector_clock clock;
};

// One side of a copy.
struct place {
    CUdeviceptr address;
    size_t pitch;
    CUmemorytype type;
};

// One operation, as a stream takes it and a graph's node keeps it.
struct work {
    int type; // of graph node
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
        struct block *block; // that it allocates or frees
        CUgraph child;
    };
};

// ---- cuda_streams.c ----

// Finds the stream behind a handle that is not null. The two default ones need a current context.
CUresult stream_at(CUstream *stream);

// The same, for a call that would queue something or wait.
CUresult usable_stream(CUstream *stream);

// Does a kernel, a copy or a fill now, or adds it to the stream's capture.
CUresult submit(CUstream stream, const struct work *work);

// The part of that which takes no time.
CUresult apply_side_effects(CUcontext context, const struct work *work);

// How long some work keeps a device busy.
uint64_t duration_of(const struct work *work);

// Puts a job in a stream. The caller has waited for room.
CUresult stream_push(CUstream stream, struct job job);

// Makes a stream wait for a job of its own context.
void stream_follow(CUstream stream, uint64_t job);

bool job_is_done(CUcontext context, uint64_t job);

// These sleep. The caller must not hold the lock.
void wait_for_queue_space(CUcontext context);
void wait_for_job(CUcontext context, uint64_t job);

// The same, as the synchronising calls do it: pools then give back what they do not keep.
CUresult synchronize_job(CUcontext context, uint64_t job);

// ---- cuda_events.c ----

// Has a context's events take the times of their jobs, before the queue forgets those.
void resolve_event_times(CUcontext context);

// ---- cuda_capture.c ----

// Fails, and ruins the captures at stake, where a "potentially unsafe" call is forbidden.
CUresult check_safe(void);

// The same, for a call that waits for a whole context, for its legacy stream, or for one stream.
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
