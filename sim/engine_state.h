// The part of the shared state that the engine owns. simroot/engine.go mirrors it.
#pragma once

#include <stdatomic.h>
#include <stdint.h>

enum {
    MAX_DEVICES = 64, // GPUs and MIG instances together
    MAX_QUEUES = 2048,
    QUEUE_RING = 2048,
    MAX_GROUPS = 1024,
    HISTORY_LENGTH = 8,
};

// A ring buffer of the busy time in the latest NVML sample periods.
struct history {
    uint64_t periods[HISTORY_LENGTH], busy_ns[HISTORY_LENGTH];
    uint64_t serials[HISTORY_LENGTH]; // of the last process to have run in each
};

// A device's busy time, which is the time in which at least one kernel runs.
struct engine {
    uint64_t busy_ns;
    uint64_t reserved[3];
    struct history history;
};

// Which context has a device. Times are nanoseconds since the epoch.
struct round_robin {
    uint64_t clock; // the time up to which the device has been simulated
    uint64_t slice_end;
    uint32_t context;
    uint32_t queue; // one of that context's, which had work when its slice began
};

enum job_kind {
    JOB_RUN,   // `count` kernels that are busy for `value` nanoseconds in all
    JOB_MEET,  // a kernel that is busy until one with the same `value` has begun in another context
    JOB_AWAIT, // waits for job `value` of the queue at position `count`
    JOB_STAMP, // takes the time for an event
    // A copy in the direction `count`, which takes `value` nanoseconds if it has the link to
    // itself. It needs no time slice, so one of no length marks a point in a stream at no cost.
    JOB_TRANSFER,
};

enum direction { TO_DEVICE, TO_HOST, DIRECTIONS };

struct job {
    uint64_t time; // when it was queued; once it is done, when it ended
    uint64_t value;
    uint32_t count;
    uint16_t kind;
    uint16_t width; // the multiprocessors that it occupies
};

// A job first waits out its gap. A kernel then waits for a free multiprocessor, and is busy.
enum phase { PHASE_QUEUED, PHASE_GAP, PHASE_BUSY };

// One of a context's hardware queues. Its owner only appends; everything else needs the engine
// lock.
struct queue {
    _Atomic uint64_t queued, done; // the numbers of the last job queued and the last job done
    uint32_t serial, slot;         // the owner's; `serial` is zero if the queue is free
    uint32_t context;
    uint16_t group;
    uint8_t device, phase;
    uint64_t gap_left, busy_left, met_at; // of the job that has started
    uint64_t checked;                     // when the owner was last seen alive
};

// The busy time of a process group on all devices, which outlasts the group's processes.
struct group {
    uint64_t id, busy_ns;
};

struct scheduler {
    _Atomic uint32_t last_context;
    uint32_t queues_used;
    uint64_t groups_used; // the total; `groups` is a ring of the latest
    struct round_robin devices[MAX_DEVICES];
    struct group groups[MAX_GROUPS];
    struct queue queues[MAX_QUEUES];
    struct job jobs[MAX_QUEUES][QUEUE_RING];
};

_Static_assert(sizeof(struct queue) == 64, "queue");
