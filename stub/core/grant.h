// One grant as a tenant process sees it: the mapped limits and usage files, the process's slot in
// them, and the grant's socket.
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "locks.h"
#include "swap_format.h"
#include "util.h"

// A long-lived connection to the hypervisor for time-slicing reports. timeslice.c manages it.
struct report_conn {
    atomic_bool connected;
    int fd;
    uint64_t inode;
    // The limits file's generation, and when it was first seen. It serves as the hypervisor's
    // heartbeat.
    _Atomic uint32_t generation;
    _Atomic uint64_t generation_seen_at;
};

struct grant {
    const struct limits_file *limits;
    struct usage_file *usage;
    struct device_time *times;
    bool own_times;
    const struct swap_limits *swap_limits; // these two are NULL unless the grant is swappable
    struct swap_usage *swap_usage;
    struct report_conn conn;
    unsigned device_count;
    char dir[PATH_MAX];
    int usage_fd;                       // never closed, since that would drop the record lock
    uint64_t usage_device, usage_inode; // to detect that the descriptor was closed and reused
    int slot;                           // this process's, or -1
    spinlock slot_lock; // record locks do not exclude a process's own threads; this does
    uint64_t reaped_at; // nanoseconds
};

// Maps the grant's files. Returns NULL on success, or an error message.
const char *grant_open(struct grant *grant, const char *dir);
void grant_close(struct grant *grant);

bool grant_active(const struct grant *grant);

// Claims a slot for this process unless it has one. Returns NULL on success, or an error message.
const char *grant_join(struct grant *grant);

// Drops the parent's slot in a forked child, which does not inherit record locks.
void grant_reset_after_fork(struct grant *grant);

// The limit on one of the grant's devices: zero once the grant has ended.
uint64_t grant_limit(const struct grant *grant, unsigned device);

// Returns the untracked memory that the hypervisor has found for a slot.
uint64_t slot_untracked(const struct slot *slot);

// Returns a slot's total charge, which includes that.
uint64_t slot_charge(const struct slot *slot);

// Returns the pid of a slot's live owner in this process's pid namespace, or zero.
unsigned grant_slot_owner(struct grant *grant, int slot);

int grant_slots_used(const struct grant *grant);

// Connects to the hypervisor and sends a request. Returns a non-blocking socket, or -1.
int grant_connect(const struct grant *grant, uint32_t device);

// Returns zero if the descriptor is not open.
uint64_t inode_of(int fd);

// Asks the hypervisor how much memory NVML reports for this process. On failure the answer is all
// zeros.
struct measure_answer grant_measure(const struct grant *grant, unsigned device);

// Sums the charges of all slots on a device. Dead processes count until they are reaped.
uint64_t grant_used(const struct grant *grant, unsigned device);

// Clears another process's slot if that process is dead, and reports whether it was.
bool grant_reap_slot(struct grant *grant, int slot);

// Clears the slots of dead processes, unless that was done within `min_interval_ns`. It makes a
// system call only for another process's slot that holds memory or has work.
void grant_reap(struct grant *grant, uint64_t min_interval_ns);
