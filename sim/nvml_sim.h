// Declarations shared by the files of the simulated libnvidia-ml.so.1. A handle is a struct
// device's address.
#pragma once

#include "abi/nvml_processes.h"
#include "abi/nvml_queries.h"
#include "state.h"

// Returns from the calling function unless `call` succeeds.
#define TRY(call)                                                                                  \
    do {                                                                                           \
        nvmlReturn_t result_ = (call);                                                             \
        if (result_ != NVML_SUCCESS)                                                               \
            return result_;                                                                        \
    } while (0)

#define CHECK_ARGUMENT(condition) TRY((condition) ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT)

// Declares `name` as the device behind a handle, or returns an error if that is invalid or lost.
#define DECLARE_DEVICE(name, handle)                                                               \
    TRY(check_device(handle));                                                                     \
    const struct device *name = (const struct device *)(handle)

// Like DECLARE_DEVICE, for the queries that a MIG instance does not support.
#define DECLARE_GPU(name, handle)                                                                  \
    DECLARE_DEVICE(name, handle);                                                                  \
    TRY(is_instance(name) ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS)

static inline bool is_instance(const struct device *device)
{
    return device->instance_id != NO_INSTANCE;
}

nvmlReturn_t check_initialized(void);
nvmlReturn_t check_device(nvmlDevice_t handle);

// Returns a device's handle, unless the device is lost or its node cannot be opened.
nvmlReturn_t return_handle(const struct device *device, nvmlDevice_t *handle);

// Returns the pid that NVML reports for the process in a slot, or zero if the slot has no live
// owner.
unsigned pid_in_slot(uint32_t slot, bool own_namespace);

nvmlReturn_t copy_text(char *to, unsigned size, const char *text);
