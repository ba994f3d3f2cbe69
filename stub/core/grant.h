// One grant's folder, as a process of the tenant uses it.
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "format.h"
#include "locks.h"
#include "util.h"

// A connection to the hypervisor that stays open. timeslice.c keeps it.
struct report_conn {
    atomic_bool connected;
    int fd;
    uint64_t inode;
    _Atomic uint32_t changes; // the limits file's count, and when it was first seen to be that
    _Atomic uint64_t changed_at;
};

struct grant {
    const struct limits_file *limits;
    struct usage_file *usage;
    struct device_time *times;
    bool own_times;
    struct report_conn conn;
    unsigned device_count;
    char dir[PATH_MAX];
    int usage_fd;                       // never closed, since that would drop the slot's lock
    uint64_t usage_device, usage_inode; // to tell whether that descriptor is still ours
    int slot;                           // this process's, or -1
    spinlock slot_lock; // record locks do not exclude a process's own threads; this does
    uint64_t reaped_at; // nanoseconds
};

// Maps the grant's files. Returns NULL, or why it could not.
const char *grant_open(struct grant *grant, const char *dir);
void grant_close(struct grant *grant);

bool grant_active(const struct grant *grant);

// Claims a slot for this process unless it has one. Returns NULL, or why it could not.
const char *grant_join(struct grant *grant);

// Forgets the parent's slot in a forked child.
void grant_reset_after_fork(struct grant *grant);

// The limit on one of the grant's devices: zero once the grant has ended.
uint64_t grant_limit(const struct grant *grant, unsigned device);

// What a slot is charged, with the hypervisor's late figure.
uint64_t slot_charge(const struct slot *slot);

// The pid of a slot's live owner as this process would name it, or zero.
unsigned grant_slot_owner(struct grant *grant, int slot);

int grant_slots_used(const struct grant *grant);

// Connects to the hypervisor and sends a request. Returns the socket, which does not block, or -1.
int grant_connect(const struct grant *grant, uint32_t device);

// Zero if the descriptor is not open.
uint64_t inode_of(int fd);

// Asks the hypervisor what NVML says this process holds. The answer is zero if there is none.
struct measure_answer grant_measure(const struct grant *grant, unsigned device);

// What all slots hold on it. Processes that have died count until they are reaped.
uint64_t grant_used(const struct grant *grant, unsigned device);

// Empties the slots of dead processes, unless that was done in the last `min_interval_ns`
// nanoseconds. It makes a system call only for a slot of another process that holds memory.
void grant_reap(struct grant *grant, uint64_t min_interval_ns);
