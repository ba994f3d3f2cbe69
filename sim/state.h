// The simulated host's state: one file that every process maps, in place of the kernel driver. The
// Go package simroot creates it, injects faults into it and reads it, and mirrors this layout.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "cgroups.h"
#include "engine_state.h"
#include "health_state.h"
#include "memory_state.h"
#include "util.h"

enum {
    STATE_MAGIC = 0x4d495350, // "PSIM"
    STATE_VERSION = 3,
    MAX_PROCESSES = 2048,
    MAX_EVENTS = 64,
    MAX_EXPORTS = 4096,
    NO_INSTANCE = 0xffffffff,
};

enum fault { FAULT_NONE, FAULT_LOST, FAULT_HANG };

// Which pids NVML reports: the host's, those of each process's own namespace, or a mix that depends
// on the call. With PIDS_THREAD, process lists have the host's id of the thread that called cuInit.
enum pids { PIDS_HOST, PIDS_OWN, PIDS_MIXED, PIDS_THREAD };

// A GPU or a MIG instance. A GPU's instances follow it in the table.
struct device {
    char name[64];
    char uuid[48];
    uint8_t uuid_bytes[16];
    uint64_t total_bytes, reserved_bytes;
    uint32_t gpu;         // the position in the table of its physical GPU
    uint32_t index;       // among the GPUs, or among its GPU's instances
    uint32_t instance_id; // the GPU instance ID, or NO_INSTANCE for a GPU
    uint32_t slices;      // out of seven; zero for a GPU without MIG support
    uint32_t mig_enabled;
    uint32_t pci_bus, numa_node;
    uint32_t capability_major, capability_minor, multiprocessors;
    _Atomic uint32_t fault; // on physical GPUs only
    uint32_t needs_nodes;   // the same on every device: see node_error
};

struct event {
    uint32_t device, xid;
};

struct process {
    uint32_t serial; // a generation, to detect reuse of the slot; never zero
    uint32_t own_pid;
    uint32_t host_pid; // for callers that are not on the host, and so cannot ask the kernel
};

// The thread that called cuInit.
struct first_thread {
    uint32_t own_id;
    _Atomic uint32_t host_id; // zero until it is known
};

// One process's usage of one device.
struct process_usage {
    _Atomic uint64_t bytes, managed_bytes; // `bytes` excludes managed memory
    _Atomic uint64_t contexts;
    uint64_t busy_ns;
};

// Exported memory, which other processes may keep alive. It counts as its creator's usage until the
// creator releases it.
struct export
{
    uint64_t bytes;
    uint32_t device, serial;
    uint32_t creator_slot;
    _Atomic uint32_t creator_serial; // zero once the creator has released it
};

// The options of a spec, as bits.
enum option { OPTION_REAL_MEMORY = 1, OPTION_CGROUP_LIMITS = 2, OPTION_STRICT_MEMORY = 4 };

// Liveness is shown by POSIX record locks on this file, so SIGKILL needs no cleanup. See `enum
// lock_range`.
//
// The layout only grows, at its end and with zero as each default, so that processes that have
// loaded an older simulator go on through an upgrade.
struct state {
    uint32_t magic, version;
    uint32_t device_count, cuda_version;
    char driver_version[16];
    uint64_t context_bytes;
    _Atomic uint32_t event_count; // the total raised; `events` is a ring of the latest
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
    uint64_t advanced_to, reserved;
    struct engine engines[MAX_DEVICES];
    uint8_t reserved_queues[512][64 + 2048 * 24]; // the first release's simulator keeps jobs here
    struct scheduler scheduler;
    uint64_t options;
    struct health health;
    struct first_thread first_threads[MAX_PROCESSES];
    struct cgroup_chain cgroups[MAX_PROCESSES];
    struct cgroup_limit cgroup_limits[MAX_CGROUP_LIMITS];
    uint64_t link_rate; // bytes a second each way; zero if host copies take no time
    uint64_t link_clocks[MAX_DEVICES];
    struct memory_faults memory_faults[MAX_DEVICES]; // of physical GPUs only
    struct device_memory memories[MAX_DEVICES];
    struct process_exit exits[MAX_PROCESSES];
    _Atomic uint64_t refusals[MAX_DEVICES][MAX_PROCESSES];
};

// Where in the file each range of one-byte locks begins.
enum lock_range {
    LOCKS_LIVE = 0,                    // the slot belongs to a live process
    LOCKS_CLAIMED = MAX_PROCESSES,     // a slot is taken, but may not have been cleared yet
    LOCKS_EXPORTS = 2 * MAX_PROCESSES, // read locks, by all who hold an export
    LOCKS_ATTACHED = 1 << 20,          // read locks, by all who have a GPU open
};

_Static_assert(offsetof(struct state, devices) == 72, "header");
_Static_assert(sizeof(struct device) == 192, "device entry");

// NULL until state_open has succeeded.
extern struct state *state;

// Maps the state of the driver root that this library is in. False means "no driver is loaded".
bool state_open(void);
// Like state_open, but retries after a failure, since NVML finds a driver that was loaded later.
bool state_open_again(void);

// Gives this process a slot, so that it can hold memory.
bool state_join(void);

// This process's slot, once it has joined.
extern uint32_t own_slot;

// Sets a lock of the given type (F_RDLCK, F_WRLCK or F_UNLCK) on one byte, without waiting.
bool state_lock(uint32_t byte, short type);

// Reports whether any process has a byte locked. `pid`, if not NULL, receives the holder's pid in
// the caller's namespace.
bool state_locked(uint32_t byte, int *pid);

bool on_host(void);

// The real libraries reach the kernel driver through device nodes. If the simulator is set to need
// them too, these return the errno from opening a node, or zero on success.
int node_error(const char *name);
int device_node_error(const struct device *device);

static inline struct process_usage *usage_of(const struct device *device, uint32_t slot)
{
    return &state->usages[device - state->devices][slot];
}

static inline struct gpu_health *health_of(const struct device *device)
{
    return &state->health.gpus[device->gpu];
}

static inline struct memory_faults *memory_faults_of(const struct device *device)
{
    return &state->memory_faults[device->gpu];
}

static inline struct device_memory *memory_of(const struct device *device)
{
    return &state->memories[device - state->devices];
}

// Opens a device's GPU, which cannot then be reset until this process detaches or exits.
void device_attach(const struct device *device);
void devices_detach(void);

// Reports whether a GPU is on a baseboard with NVSwitches, and so needs the fabric manager.
bool has_nvswitch(const struct device *gpu);

// Reports whether a GPU has no memory of its own, and uses the host's.
bool is_integrated(const struct device *gpu);

bool is_geforce(const struct device *gpu);

bool slot_is_live(uint32_t slot);

// Returns the number of contexts that live processes have on a device.
uint64_t device_contexts(const struct device *device);

// Returns false if the device has fallen off the bus, and blocks while it is hung.
bool device_responds(const struct device *device);

uint64_t device_usable(const struct device *device);
uint64_t device_used(const struct device *device);

// Allocates device memory for this process, or returns false if too little is free.
bool device_allocate(const struct device *device, uint64_t bytes, bool managed);
void device_free(const struct device *device, uint64_t bytes, bool managed);

uint64_t realtime_ns(void);
void sleep_ns(uint64_t duration);

// ---- late_free.c: without the fault, these do nothing ----

void late_free_add(const struct device *device, uint64_t bytes);
uint64_t late_free_bytes(const struct device *device);

// Reports whether the memory of a process that has exited is still taken.
bool late_free_outlasts(const struct device *device, const struct process_exit *exit);
