// The simulated host: one file that every process maps, in place of the kernel driver.
// internal/simroot creates it, injects faults into it and reads it, with the same layout.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    STATE_MAGIC = 0x4d495350, // "PSIM"
    STATE_VERSION = 1,
    MAX_DEVICES = 64, // cards and MIG instances together
    MAX_PROCESSES = 2048,
    MAX_EVENTS = 64,
    NO_INSTANCE = 0xffffffff,
};

enum fault { FAULT_NONE, FAULT_LOST, FAULT_HANG };

// A card, or a MIG instance. A card's instances follow it in the table.
struct device {
    char name[64];
    char uuid[48];
    uint8_t uuid_bytes[16];
    uint64_t total_bytes, reserved_bytes;
    uint32_t card;        // position in the table: its own, or its card's
    uint32_t index;       // among the cards, or among its card's instances
    uint32_t instance_id; // the GPU instance id, or NO_INSTANCE for a card
    uint32_t slices;      // of seven; zero for a card that cannot do MIG
    uint32_t mig_enabled;
    uint32_t pci_bus, numa_node;
    uint32_t capability_major, capability_minor, multiprocessors;
    _Atomic uint32_t fault; // on cards only
    uint32_t padding;
    _Atomic uint64_t busy_until; // nanoseconds since the epoch
};

struct event {
    uint32_t device, xid;
};

struct state {
    uint32_t magic, version;
    uint32_t device_count, cuda_version;
    char driver_version[16];
    uint64_t context_bytes;
    _Atomic uint32_t event_count; // ever raised; the latest are in `events`, as a ring
    _Atomic uint32_t slots_used;
    struct device devices[MAX_DEVICES];
    struct event events[MAX_EVENTS];
    // What each process holds. Slot n counts while some process has a record lock on byte n.
    _Atomic uint64_t bytes[MAX_DEVICES][MAX_PROCESSES];
};

_Static_assert(offsetof(struct state, devices) == 48, "header");
_Static_assert(sizeof(struct device) == 200, "device entry");

// NULL until state_open has succeeded.
extern struct state *state;

// Maps the state of the driver root that this library is in. False means "no driver is loaded".
bool state_open(void);

// Gives this process a slot, so that it can hold memory.
bool state_join(void);

// Returns false if the device has fallen off the bus, and does not return while it hangs.
bool device_answers(const struct device *device);

uint64_t device_usable(const struct device *device);
uint64_t device_used(const struct device *device);

// Takes memory for this process, or returns false if the device has too little.
bool device_take(const struct device *device, uint64_t bytes);
void device_give(const struct device *device, uint64_t bytes);

uint64_t now_ns(void);
void sleep_ns(uint64_t duration);
