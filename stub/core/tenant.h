// This process as part of a tenant: its grants, and the shares of devices that they add up to.
#pragma once

#include "share.h"

// Where a tenant with its own mounts has its grants.
#define MOUNT_DIR "/dev/.prorata"

enum { TENANT_MAX_DEVICES = 64 };

struct tenant {
    struct grant grants[TENANT_MAX_GRANTS];
    struct share shares[TENANT_MAX_DEVICES]; // in the order in which the tenant numbers its devices
    unsigned grant_count, share_count;
    uint64_t connected_at; // when it last called the hypervisor about turns
};

// Returns the tenant, opening its grants on first use. If any is out of reach it returns NULL, and
// says why once.
struct tenant *tenant_get(void);

// The same, and the process is also given a slot in each grant, so that it can be charged.
struct tenant *tenant_join(void);

struct tenant *tenant_if_joined(void);

// Writes the UUIDs of the tenant's devices, separated by commas, and returns how many there are. It
// is silent, and leaves nothing open that was not.
unsigned tenant_list_devices(char *list);

// Reports whether the tenant has only whole devices, and so nothing to count.
bool tenant_is_whole(void);
