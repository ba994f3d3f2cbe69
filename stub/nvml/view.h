// A tenant's view of an NVML device (a GPU or a MIG instance): its shares and its processes there.
#pragma once

#include "core/tenant.h"
#include "driver.h"

struct view {
    struct share *shares[TENANT_MAX_DEVICES]; // several only for a GPU with MIG instances
    unsigned count;
    bool whole; // the tenant has the whole device, so the driver's answers pass through
};

// NVML_ERROR_NO_PERMISSION means that the tenant has no part of the device.
nvmlReturn_t view_of(nvmlDevice_t device, struct view *view);

struct process {
    unsigned pid;      // in the caller's pid namespace
    unsigned host_pid; // or zero
    uint64_t bytes;
};

// The tenant's processes that hold memory on the device.
struct process_list {
    struct process list[GRANT_MAX_PROCESSES];
    unsigned count;
};

void processes_of(const struct view *view, struct process_list *processes);

// Finds a process by a pid from NVML, which is in the host's or the caller's namespace, depending
// on the driver.
const struct process *process_by_pid(const struct process_list *processes, unsigned pid);
