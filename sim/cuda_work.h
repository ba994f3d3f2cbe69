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

struct CUstream_st {
    struct object object;
    unsigned flags;
    int priority;                    // it is reported, and has no effect
    uint64_t thread;                 // the owning thread, for a per-thread default stream
    struct channel *_Atomic channel; // NULL until it has work
    uint64_t last_job;               // in that channel
    uint64_t awaited_legacy_job;
    struct capture *_Atomic capture;
    unsigned clock_index;
    struct vector_clock clock;
};

struct CUevent_st {
    struct object object;
    unsigned flags;
    uint64_t time;       // zero until it is recorded
    struct mark mark;    // the job that it waits for; none once `time` is final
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
            uint64_t duration, growth, meeting, blocks;
            bool faults, multiplies;
            struct product product; // if it multiplies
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

// Makes a stream's later work wait for a job.
CUresult stream_await(CUstream stream, struct mark mark);

// Gives a job that ends with the work that a new job in the stream would follow.
CUresult stream_end(CUstream stream, struct mark *mark);

// Notes that an event needs the time at which a job ends.
void channel_keep_time(CUcontext context, struct mark mark);

// What synchronizing with a stream or a context waits for.
struct marks work_of_stream(CUstream stream);
struct marks work_of_context(CUcontext context);

bool marks_are_done(struct marks marks);

// These sleep. The caller must not hold the lock.
void wait_for_marks(struct marks marks);
void wait_for_queue_space(CUstream stream);

// Like wait_for_marks, and then trims the pools to their release thresholds, as synchronizing calls
// do.
CUresult synchronize(struct marks marks);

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
CUresult perform_product(const struct product *product);
uint64_t product_duration(const struct product *product);
CUresult kernel_work(const CUDA_KERNEL_NODE_PARAMS *launch, CUcontext context, struct work *work);
