// The simulated host: one file that every process maps, in place of the kernel driver.
// internal/simroot creates it, injects faults into it and reads it, with the same layout.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    STATE_MAGIC = 0x4d495350, // "PSIM"
    STATE_VERSION = 3,
    MAX_DEVICES = 64, // cards and MIG instances together
    MAX_PROCESSES = 2048,
    MAX_EVENTS = 64,
    MAX_EXPORTS = 4096,
    MAX_QUEUES = 512,
    QUEUE_RING = 2048,
    HISTORY_LENGTH = 8,
    NO_INSTANCE = 0xffffffff,
};

enum fault { FAULT_NONE, FAULT_LOST, FAULT_HANG };

// Which of NVML's answers name a process by the pid that it has in its own namespace.
enum pids { PIDS_HOST, PIDS_OWN, PIDS_MIXED };

// A card, or a MIG instance. A card's instances follow it in the table.
struct device {
    char name[64];
    char uuid[48];
    uint8_t uuid_bytes[16];
    uint64_t total_bytes, reserved_bytes;
    uint32_t gpu;         // position in the table: its own, or its card's
    uint32_t index;       // among the cards, or among its card's instances
    uint32_t instance_id; // the GPU instance id, or NO_INSTANCE for a card
    uint32_t slices;      // of seven; zero for a card that cannot do MIG
    uint32_t mig_enabled;
    uint32_t pci_bus, numa_node;
    uint32_t capability_major, capability_minor, multiprocessors;
    _Atomic uint32_t fault; // on cards only
    uint32_t needs_nodes;   // the same on every device: see node_error
};

struct event {
    uint32_t device, xid;
};

struct process {
    uint32_t serial; // tells it from earlier users of its slot; never zero
    uint32_t own_pid;
    uint32_t host_pid; // for callers that are not on the host, and so cannot ask the kernel
};

// What one process has on one device.
struct process_usage {
    _Atomic uint64_t bytes, managed_bytes; // the first leaves the second out
    _Atomic uint64_t contexts;
    uint64_t busy_ns;
};

// Memory that other processes may keep alive. It is in its creator's holding until that lets go.
struct export
{
    uint64_t bytes;
    uint32_t device, serial;
    uint32_t creator_slot;
    _Atomic uint32_t creator_serial; // zero once the creator has let go
};

// Busy time in the latest of NVML's sample periods, as a ring.
struct history {
    uint64_t periods[HISTORY_LENGTH], busy_ns[HISTORY_LENGTH];
    uint64_t serials[HISTORY_LENGTH]; // of the last process to have run in each
};

// What a device is doing. Times are nanoseconds since the epoch.
struct engine {
    uint64_t busy_ns;
    uint64_t clock;              // how far it has been worked out
    uint64_t current, slice_end; // the queue whose context it has loaded
    struct history history;
};

enum job_kind {
    JOB_RUN,   // `count` kernels that are busy for `value` nanoseconds in all
    JOB_MEET,  // a kernel that is busy until one with the same `value` has begun in another context
    JOB_AWAIT, // nothing, once job `value` of the queue at position `count` is done
};

struct job {
    uint64_t time; // when it was queued; once it is done, when it ended
    uint64_t value;
    uint32_t count, kind;
};

// A context's work. Its owner adds jobs, and the holder of the engine's lock does all else.
struct queue {
    _Atomic uint64_t queued, done; // the numbers of the last such jobs
    uint32_t serial, slot;         // of the owner; the first is zero if there is none
    uint32_t device, started;
    uint64_t gap_left, busy_left, met_at; // of the job that has started
    uint64_t checked;                     // when the owner was last seen alive
};

// Record locks say what is alive, so that SIGKILL needs no clearing up. See `enum lock_range`.
struct state {
    uint32_t magic, version;
    uint32_t device_count, cuda_version;
    char driver_version[16];
    uint64_t context_bytes;
    _Atomic uint32_t event_count; // ever raised; the latest are in `events`, as a ring
    _Atomic uint32_t slots_used;
    uint64_t host_namespace; // the inode of the host's pid namespace
    _Atomic uint32_t pids, last_serial;
    _Atomic uint64_t exports_used;
    struct device devices[MAX_DEVICES];
    struct event events[MAX_EVENTS];
    struct process processes[MAX_PROCESSES];
    struct export exports[MAX_EXPORTS];
    struct process_usage usages[MAX_DEVICES][MAX_PROCESSES];
    _Atomic uint64_t engine_lock;
    uint64_t advanced_to, queues_used;
    struct engine engines[MAX_DEVICES];
    struct queue queues[MAX_QUEUES];
    struct job jobs[MAX_QUEUES][QUEUE_RING];
};

// Where in the file each range of one-byte locks begins.
enum lock_range {
    LOCKS_LIVE = 0,                    // a slot counts
    LOCKS_CLAIMED = MAX_PROCESSES,     // a slot is taken, but may not have been cleared yet
    LOCKS_EXPORTS = 2 * MAX_PROCESSES, // read locks, by all who hold an export
};

_Static_assert(offsetof(struct state, devices) == 72, "header");
_Static_assert(sizeof(struct device) == 192, "device entry");
_Static_assert(sizeof(struct queue) == 64, "queue");

// NULL until state_open has succeeded.
extern struct state *state;

// Maps the state of the driver root that this library is in. False means "no driver is loaded".
bool state_open(void);
// The same, but an earlier failure does not last: NVML finds a driver that was loaded later.
bool state_open_again(void);

// Gives this process a slot, so that it can hold memory.
bool state_join(void);

// This process's slot, once it has joined.
extern uint32_t own_slot;

// Sets a lock of the given type (F_RDLCK, F_WRLCK or F_UNLCK) on one byte, without waiting.
bool state_lock(uint32_t byte, short type);

// Whether any process locks a byte. `pid`, if given, is the holder's in the caller's namespace.
bool state_locked(uint32_t byte, int *pid);

bool on_host(void);

// The real libraries reach the kernel driver through device nodes. If the simulator was asked to
// need them too, these return the errno that keeps this process from a node, and otherwise zero.
int node_error(const char *name);
int device_node_error(const struct device *device);

static inline struct process_usage *usage_of(const struct device *device, uint32_t slot)
{
    return &state->usages[device - state->devices][slot];
}

// Returns false if the device has fallen off the bus, and does not return while it hangs.
bool device_responds(const struct device *device);

uint64_t device_usable(const struct device *device);
uint64_t device_used(const struct device *device);

// Takes memory for this process, or returns false if the device has too little.
bool device_allocate(const struct device *device, uint64_t bytes, bool managed);
void device_free(const struct device *device, uint64_t bytes, bool managed);

uint64_t realtime_ns(void);
void sleep_ns(uint64_t duration);
