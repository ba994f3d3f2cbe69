// What a tenant has of a card or MIG instance that NVML names.
#pragma once

#include "core/tenant.h"
#include "driver.h"

struct view {
    struct share *shares[TENANT_MAX_DEVICES]; // several only for a card with MIG instances
    unsigned count;
    bool whole; // the device is all the tenant's, so the driver's answers stand
};

// NVML_ERROR_NO_PERMISSION means that the tenant has no part of the device.
nvmlReturn_t view_of(nvmlDevice_t device, struct view *view);

struct process {
    unsigned pid;      // as the caller would name it
    unsigned host_pid; // or zero
    uint64_t bytes;
};

// The tenant's processes that hold memory on the device.
struct process_list {
    struct process list[GRANT_MAX_PROCESSES];
    unsigned count;
};

void processes_of(const struct view *view, struct process_list *processes);

// Finds a member by a pid of NVML's, which is the host's or the caller's as the driver sees fit.
const struct process *process_by_pid(const struct process_list *processes, unsigned pid);
