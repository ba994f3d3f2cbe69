// XID events. An event set receives only those of its registered GPUs that happen after its
// creation.
#include <stdlib.h>

#include "nvml_sim.h"

struct nvmlEventSet_st {
    uint64_t gpus; // a bit for each position in the table of devices
    uint32_t next_event;
};

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set)
{
    TRY(check_initialized());
    CHECK_ARGUMENT(set);
    *set = malloc(sizeof **set);
    if (!*set)
        return NVML_ERROR_MEMORY;
    **set = (struct nvmlEventSet_st){.next_event = state->event_count};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set)
{
    TRY(check_initialized());
    free(set);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t handle, unsigned long long types,
                                      nvmlEventSet_t set)
{
    DECLARE_GPU(gpu, handle);
    CHECK_ARGUMENT(set);
    if (types & nvmlEventTypeXidCriticalError)
        set->gpus |= 1ULL << gpu->gpu;
    return NVML_SUCCESS;
}

static bool next_event(nvmlEventSet_t set, nvmlEventData_t *data)
{
    while (set->next_event != state->event_count) {
        struct event event = state->events[set->next_event++ % MAX_EVENTS];
        const struct device *device = &state->devices[event.device % MAX_DEVICES];
        if (!(set->gpus >> device->gpu & 1))
            continue;
        *data = (nvmlEventData_t){
            .device = (nvmlDevice_t)&state->devices[device->gpu],
            .eventType = nvmlEventTypeXidCriticalError,
            .eventData = event.xid,
            .gpuInstanceId = device->instance_id,
            .computeInstanceId = is_instance(device) ? 0 : NO_INSTANCE,
        };
        return true;
    }
    return false;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *data, unsigned timeout_ms)
{
    TRY(check_initialized());
    CHECK_ARGUMENT(set && data);
    for (unsigned waited_ms = 0; !next_event(set, data); waited_ms++) {
        if (waited_ms == timeout_ms)
            return NVML_ERROR_TIMEOUT;
        sleep_ns(1000000);
    }
    return NVML_SUCCESS;
}
