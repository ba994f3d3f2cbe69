// The files in a grant's folder. hypervisor/internal/grantdir writes the same layout, and
// docs/formats.md describes it. Integers are in the host's byte order.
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
    GRANT_ACTIVE = 1, // any other state means that the grant has ended
    UUID_TEXT_SIZE = 48,
    DEVICE_WHOLE = 1, // the limit is all that the device has, so there is nothing to count
    WHOLE_COMPUTE = 1000000,
};

// A device's `turn` has one of these in its low bits. In TURN_GO the bits from TURN_WINDOW_SHIFT
// are the microseconds of work that a stream may have in flight.
enum turn_mode {
    TURN_FREE,    // the tenant has no rival
    TURN_WATCHED, // it has, and reports its load
    TURN_WAIT,    // the card is arbitrated, and the turn is another's
    TURN_GO,
};
enum { TURN_MODE = 0xff, TURN_WINDOW_SHIFT = 8 };

struct device_limits {
    char uuid[UUID_TEXT_SIZE];
    char card_uuid[UUID_TEXT_SIZE]; // the same, unless the device is a MIG instance
    _Atomic uint64_t memory_bytes;
    uint32_t card_index; // on the host; it orders the tenant's devices
    uint32_t flags;
    uint64_t context_bytes;         // what to charge for a context that cannot be measured
    _Atomic uint32_t compute_limit; // of WHOLE_COMPUTE; zero if there is none
    _Atomic uint32_t turn;
};

// "limits": written by the hypervisor, read by the tenant.
struct limits_file {
    uint32_t magic, version;
    _Atomic uint32_t state;
    uint32_t device_count;
    char id[16];
    _Atomic uint32_t changes; // grows after every change to this file, and is a futex
    _Atomic uint32_t frozen;
    uint8_t reserved[24];
    struct device_limits devices[GRANT_MAX_DEVICES];
};

// One process's account on one device. The process writes all of it but `late`.
struct slot {
    _Atomic uint64_t bytes; // all that it has charged, with its contexts' overhead

    // Running totals of the charges and credits that NVML would see too, which is all but managed
    // memory. They only grow, so seen_in after a measurement less seen_out before it is at least
    // what the process had charged at any moment between. Of several grants on the device, any may
    // have them: it is their sum that counts.
    _Atomic uint64_t seen_in, seen_out;

    // Memory that the hypervisor has found beyond what is charged: LATE_BYTES of it, with `epoch`
    // in the bits above. It counts only while that epoch is the slot's, so a figure that comes
    // after the slot has changed hands, or the process has measured itself, does no harm.
    _Atomic uint64_t late;
    _Atomic uint16_t epoch;

    uint16_t padding;
    _Atomic uint32_t host_pid; // as the hypervisor last told the process, or zero

    // In a tenant with several devices: when its oldest work in flight should be over, or zero if
    // there is none, and when that was last seen not to be. Times are CLOCK_MONOTONIC's.
    _Atomic uint64_t work_due, work_seen;
    uint8_t reserved[8];
};

#define LATE_BYTES ((UINT64_C(1) << 48) - 1)

struct device_usage {
    _Atomic uint64_t refusals;
    uint8_t reserved[56];
    struct slot slots[GRANT_MAX_PROCESSES];
};

enum { CELL_BITS = 18, CELL_NS = 1 << CELL_BITS, TIME_CELLS = 4096 };

// The whole tenant's account of one device's time. Of several grants, the first has it.
struct device_time {
    _Atomic uint64_t used_ns, held_ns; // totals: measured on the device, and spent held back
    _Atomic uint64_t paid_until;       // when the limit will have made up for what was used
    _Atomic uint32_t paid_at_limit, resting;
    uint8_t reserved[32];
    // The last second, as a ring. A cell has how much of its CELL_NS the tenant has been charged
    // for, and in the bits above which lap of the ring that was.
    _Atomic uint32_t cells[TIME_CELLS];
};

// "usage": written by the tenant. A process owns slot n while it holds a record lock on byte n of
// the file. The kernel drops that lock however the process ends.
struct usage_file {
    uint32_t magic, version;
    _Atomic uint32_t slots_used; // one past the highest slot ever claimed
    uint8_t reserved[52];
    struct device_usage devices[]; // in the order of the limits file
    // A struct device_time for each device follows, except in a file of the first release.
};

// "socket": a stream socket. A process sends a request, and the hypervisor asks NVML what that
// process holds on the device, answers and hangs up. Without an answer the process goes by its
// estimates.
struct measure_request {
    uint32_t version;
    uint32_t device; // position in the limits file
};

struct measure_answer {
    uint64_t bytes; // zero if NVML does not list the process, or does not say
    uint32_t host_pid, reserved;
};

// With this for its device, a request gets no answer. The connection stays open and carries
// reports.
#define JOIN_TURNS UINT32_MAX

enum { REPORT_RUNNING = 1, REPORT_WAITING = 2, REPORT_LOAD = 4 };

struct turn_report {
    uint32_t device, flags;
    uint32_t load_percent; // with REPORT_LOAD: what it has used, or would have but for its limit
    uint32_t gaps_ns;      // time between its kernels since the last report
};

_Static_assert(offsetof(struct limits_file, devices) == 64, "limits header");
_Static_assert(sizeof(struct device_limits) == 128, "limits entry");
_Static_assert(offsetof(struct usage_file, devices) == 64, "usage header");
_Static_assert(sizeof(struct device_usage) == 64 + 64 * GRANT_MAX_PROCESSES, "usage entry");
_Static_assert(sizeof(struct device_time) == 64 + 4 * TIME_CELLS, "time entry");
