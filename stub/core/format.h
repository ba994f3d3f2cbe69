// The layout of the files in a grant's directory, and the messages on its socket.
// hypervisor/internal/grantdir mirrors it, and docs/internals/formats.md describes it. Integers are
// in the host's byte order.
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

enum {
    FORMAT_VERSION = 1,
    LIMITS_MAGIC = 0x4d494c50, // "PLIM"
    USAGE_MAGIC = 0x45535550,  // "PUSE"
    GRANT_MAX_DEVICES = 16,
    GRANT_MAX_PROCESSES = 256,
    GRANT_ACTIVE = 1,    // any other state means that the grant has ended
    GRANT_SWAPPABLE = 1, // a flag: its files have the sections of swap_format.h
    UUID_TEXT_SIZE = 48,
    DEVICE_WHOLE = 1, // the grant covers the whole device, so memory is not accounted
    WHOLE_COMPUTE = 1000000,
    ENDED_COMPUTE_LIMIT = WHOLE_COMPUTE / 100, // for the processes that outlive their grant
};

// A device's time-slicing state, in the low bits of its `timeslice`. In TIMESLICE_RUN the bits from
// TIMESLICE_WINDOW_SHIFT up are the window: the microseconds of work that a stream may have in
// flight.
enum timeslice_mode {
    TIMESLICE_UNCONTENDED, // no other tenant wants the GPU
    TIMESLICE_METERED,     // others do, so the tenant reports its load
    TIMESLICE_WAIT,        // time-sliced, and another tenant has the slice
    TIMESLICE_RUN,         // time-sliced, and this tenant has the slice
};
enum { TIMESLICE_MODE_MASK = 0xff, TIMESLICE_WINDOW_SHIFT = 8 };

struct device_limits {
    char uuid[UUID_TEXT_SIZE];
    char gpu_uuid[UUID_TEXT_SIZE]; // the physical GPU's; differs only for a MIG instance
    _Atomic uint64_t memory_bytes;
    uint32_t gpu_index; // on the host; it orders the tenant's devices
    uint32_t flags;
    uint64_t context_bytes;         // what to charge for a context that cannot be measured
    _Atomic uint32_t compute_limit; // out of WHOLE_COMPUTE; zero if there is none
    _Atomic uint32_t timeslice;
};

// "limits": written by the hypervisor, read by the tenant.
struct limits_file {
    uint32_t magic, version;
    _Atomic uint32_t state;
    uint32_t device_count;
    char id[16];
    _Atomic uint32_t generation; // a futex, incremented after every change to this file
    _Atomic uint32_t frozen;
    uint32_t flags;
    uint8_t reserved[20];
    struct device_limits devices[GRANT_MAX_DEVICES];
};

// One process's memory account on one device. The process writes every field but `untracked`.
struct slot {
    _Atomic uint64_t bytes; // everything charged, including context overhead

    // Monotonic totals of the charges and credits that are visible to NVML, which is all but
    // managed memory. So visible_charged read after an NVML sample, minus visible_credited read
    // before it, is an upper bound on what was charged during the sample. With several grants on
    // the device, only their sum is meaningful.
    _Atomic uint64_t visible_charged, visible_credited;

    // Untracked memory, which the hypervisor has found beyond what is charged. The low bits
    // (UNTRACKED_BYTES_MASK) are the size and the high bits an epoch. It counts only while that
    // equals `epoch`, so a stale figure is ignored once the slot has a new owner or the process has
    // measured itself.
    _Atomic uint64_t untracked;
    _Atomic uint16_t epoch;

    // What its work in flight counts towards the tenant's bound, in units of WEIGHT_UNIT_NS.
    _Atomic uint16_t work_weight;
    _Atomic uint32_t host_pid; // as the hypervisor last told the process, or zero

    // When the process's oldest work in flight should finish (zero if there is none), and when it
    // last saw work running, or had none. Both are times of the host's CLOCK_MONOTONIC. `work_seen`
    // is zero until its first launch.
    _Atomic uint64_t work_due, work_seen;

    // For how long before `work_seen` it has had work that is not yet measured, and the estimate
    // that it has been charged for that work. If it dies, whoever clears the slot settles these.
    _Atomic uint32_t unsettled_us, precharged_us;
};

enum { WEIGHT_UNIT_NS = 16000 };

// In `precharged_us`: some of the work has never been measured, so the estimate is only a guess.
#define PRECHARGE_IS_GUESS (UINT32_C(1) << 31)

// The processes that wait to launch on a device. They are admitted round robin, by slot.
struct run_queue {
    _Atomic uint64_t waiting[GRANT_MAX_PROCESSES / 64]; // a bit for each slot
    _Atomic uint64_t admitted_at;
    _Atomic uint32_t admitted_slot;
    _Atomic uint32_t generation; // a futex, incremented to wake one of them
};

static inline uint64_t slot_bit(int slot)
{
    return UINT64_C(1) << slot % 64;
}

#define UNTRACKED_BYTES_MASK ((UINT64_C(1) << 48) - 1)

struct device_usage {
    _Atomic uint64_t refusals; // out-of-memory errors
    // At the latest of them: the tenant's memory in use plus the request that failed. Zero if there
    // has been none, or if the stub is of the first release.
    _Atomic uint64_t needed_bytes;
    struct run_queue run_queue;
    struct slot slots[GRANT_MAX_PROCESSES];
};

enum { CELL_BITS = 18, CELL_NS = 1 << CELL_BITS, TIME_CELLS = 4096 };

// The whole tenant's compute account on one device. With several grants, the first one's is used.
struct device_time {
    _Atomic uint64_t used_ns, held_ns; // totals: time on the device, and time throttled
    _Atomic uint64_t paid_until;       // the token bucket: when it is out of debt
    _Atomic uint32_t paid_at_limit, throttled;
    _Atomic uint64_t held_until;    // the end of the latest wait that `held_ns` includes
    _Atomic uint64_t slice_wait_ns; // time spent waiting for slices since it last ran out of tokens
    uint8_t reserved[16];
    // The last second or so, as a ring buffer. A cell's low bits are how much of its CELL_NS has
    // been charged, and its high bits are the lap of the ring in which that happened.
    _Atomic uint32_t cells[TIME_CELLS];
};

// "usage": written by the tenant. A process owns slot n while it holds a POSIX record lock on byte
// n of the file. The kernel releases that lock however the process ends.
struct usage_file {
    uint32_t magic, version;
    _Atomic uint32_t slots_used; // one past the highest slot ever claimed
    uint8_t reserved[52];
    struct device_usage devices[]; // in the order of the limits file
    // A struct device_time for each device follows, except in a file of the first release.
};

// "socket": a Unix stream socket. A process sends a request. The hypervisor asks NVML how much
// memory that process holds on the device, answers and closes the connection. Without an answer the
// process falls back on its estimates.
struct measure_request {
    uint32_t version;
    uint32_t device; // position in the limits file
};

struct measure_answer {
    uint64_t bytes; // zero if NVML does not list the process, or does not say
    uint32_t host_pid;
    uint32_t siblings_mib; // what the grant's other processes hold
};

// A request with this as its device gets no answer. The connection stays open and carries
// time-slicing reports.
#define JOIN_TIMESLICING UINT32_MAX

enum {
    REPORT_RUNNING = 1,
    REPORT_WAITING = 2,
    REPORT_LOAD = 4,
    REPORT_THROTTLED = 8, // it has been idle only because of its compute limit
    REPORT_USED = 16,
};

struct activity_report {
    uint32_t device, flags;
    uint32_t load_percent; // with REPORT_LOAD: its use of the device; 100 if throttled
    // With REPORT_USED: the tenant's `used_ns`, in microseconds and modulo 2^32. The first
    // release's stub sends something else here.
    uint32_t used_us;
};

_Static_assert(offsetof(struct limits_file, devices) == 64, "limits header");
_Static_assert(sizeof(struct device_limits) == 128, "limits entry");
_Static_assert(offsetof(struct usage_file, devices) == 64, "usage header");
_Static_assert(sizeof(struct device_usage) == 64 + 64 * GRANT_MAX_PROCESSES, "usage entry");
_Static_assert(sizeof(struct device_time) == 64 + 4 * TIME_CELLS, "time entry");
