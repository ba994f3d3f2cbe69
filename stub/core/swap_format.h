// What a swappable grant has beyond format.h: a section at the end of each file, and a second kind
// of connection on its socket. hypervisor/internal/grantdir/swap.go mirrors it.
#pragma once

#include "format.h"

// The limits of the device's swappable grants add up to more than its swap region.
enum { SWAP_OVERSUBSCRIBED = 1 };

// What all of the tenant's processes together may have on a device now, in bytes.
struct resident_limits {
    _Atomic uint64_t swappable; // the resident limit; there is none if it reaches the memory limit
    _Atomic uint64_t unswappable;
    _Atomic uint64_t refused; // a `wanted_unswappable` that the tenant cannot have, or zero
    uint64_t reserved;
};

// It follows the struct limits_file.
struct swap_limits {
    _Atomic uint32_t flags;
    _Atomic uint32_t swap_in_order; // incremented to have the tenant swap in
    uint8_t reserved[56];
    struct resident_limits devices[GRANT_MAX_DEVICES];
};

struct swap_totals {
    _Atomic uint64_t swap_ins, swap_outs, copied_in, copied_out, wait_ns;
    uint8_t reserved[24];
};

enum {
    PROCESS_COPIED = 1,         // its host image has all of its swappable memory
    PROCESS_HOLDS_LIMIT = 2,    // it cannot be interrupted, and counts as having all of the limit
    PROCESS_UNPINNED = 4,       // the driver has refused to pin its host image
    PROCESS_WANTS_LIMIT = 8,    // a call is blocked until it can hold the limit
    PROCESS_SWAPPING_IN = 16,   // some of what counts as resident is still being copied
    PROCESS_DIRECT_ACCESS = 32, // it uses something that reaches its memory past the stub
};

// Why a process could not do its last swap.
enum swap_problem {
    PROBLEM_NONE,
    PROBLEM_BUSY,
    PROBLEM_NO_HOST_MEMORY,
    PROBLEM_COPY_FAILED,
    PROBLEM_GPU_FULL,
};

struct swap_process {
    // Times of the host's CLOCK_MONOTONIC, or zero. The first is refreshed while a call is blocked,
    // so that a stopped process does not seem to wait.
    _Atomic uint64_t waiting_at, idle_since;
    _Atomic uint32_t flags, problem;
    uint64_t reserved;
};

// One process's memory on one device, in bytes. It adds to a count before it checks the limit, and
// the hypervisor lowers a limit before it reads the counts, so one of them always sees the other.
struct swap_slot {
    _Atomic uint64_t swappable; // includes an allocation that is waiting
    _Atomic uint64_t resident;  // the part of `swappable` that is on the device
    _Atomic uint64_t unswappable;
    _Atomic uint64_t wanted_unswappable; // the tenant's total that a blocked call needs
};

// It follows the usage file's compute accounts. Slots are numbered as in the rest of the file.
struct swap_usage {
    struct swap_totals totals;
    struct swap_process processes[GRANT_MAX_PROCESSES];
    struct swap_slot slots[][GRANT_MAX_PROCESSES]; // by device
};

// A request with this as its device gets no answer. The connection stays open, and carries a
// struct swap_message in either direction.
#define JOIN_SWAPPING (UINT32_MAX - 1)

enum {
    // The sender has changed the grant's files. All state is in those, so a lost message or a
    // restart of the hypervisor loses nothing.
    SWAP_CHANGED = 1,
    // From the process: back the first `bytes` of its host image, whose descriptor goes with the
    // message if it has one. The answer has that descriptor, and `bytes` is zero after a refusal.
    SWAP_IMAGE = 2,
};

struct swap_message {
    uint32_t kind, reserved;
    uint64_t bytes;
};
