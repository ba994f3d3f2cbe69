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
    GRANT_MAX_PROCESSES = 512,
    GRANT_ACTIVE = 1, // any other state means that the grant has ended
    UUID_TEXT_SIZE = 48,
};

struct device_limits {
    char uuid[UUID_TEXT_SIZE];
    char card_uuid[UUID_TEXT_SIZE]; // the same, unless the device is a MIG instance
    _Atomic uint64_t memory_bytes;
    uint32_t card_index; // on the host; it orders the tenant's devices
    uint8_t reserved[20];
};

// "limits": written by the hypervisor, read by the tenant.
struct limits_file {
    uint32_t magic, version;
    _Atomic uint32_t state;
    uint32_t device_count;
    char id[16];
    uint8_t reserved[32];
    struct device_limits devices[GRANT_MAX_DEVICES];
};

struct device_usage {
    _Atomic uint64_t refusals;
    uint8_t reserved[56];
    _Atomic uint64_t bytes[GRANT_MAX_PROCESSES]; // by slot
};

// "usage": written by the tenant. A process owns slot n while it holds a record lock on byte n of
// the file. The kernel drops that lock however the process ends.
struct usage_file {
    uint32_t magic, version;
    _Atomic uint32_t slots_used; // one past the highest slot ever claimed
    uint8_t reserved[52];
    struct device_usage devices[]; // in the order of the limits file
};

_Static_assert(offsetof(struct limits_file, devices) == 64, "limits header");
_Static_assert(sizeof(struct device_limits) == 128, "limits entry");
_Static_assert(offsetof(struct usage_file, devices) == 64, "usage header");
_Static_assert(sizeof(struct device_usage) == 4160, "usage entry");
