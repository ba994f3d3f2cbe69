// Hooks that filter NVML's utilization to the tenant's own processes. It remains a percentage of
// the whole device.
#include <stdlib.h>

#include "view.h"

enum { MAX_SAMPLES = 4096, RECENT_US = 1000000 };

struct samples {
    nvmlProcessUtilizationSample_t *list;
    unsigned count;
};

static void free_samples(struct samples *samples)
{
    free(samples->list);
}

#define SCOPED_SAMPLES __attribute__((cleanup(free_samples))) struct samples

// Fetches the tenant's samples. Like the driver, it returns NVML_ERROR_NOT_FOUND if there are none.
static nvmlReturn_t own_samples(nvmlDevice_t device, const struct view *view,
                                unsigned long long since, struct samples *samples)
{
    unsigned count = MAX_SAMPLES;
    samples->list = calloc(count, sizeof *samples->list);
    if (!samples->list)
        return NVML_ERROR_MEMORY;
    TRY(CALL_NVML(nvmlDeviceGetProcessUtilization, device, samples->list, &count, since));
    struct process_list processes;
    processes_of(view, &processes);
    for (unsigned i = 0; i < count; i++) {
        const struct process *process = process_by_pid(&processes, samples->list[i].pid);
        if (process) {
            samples->list[samples->count] = samples->list[i];
            samples->list[samples->count++].pid = process->pid;
        }
    }
    return samples->count ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

// Sets `size` to the capacity needed, and fails if the caller's list is smaller.
static nvmlReturn_t check_capacity(const void *list, unsigned *size, unsigned needed)
{
    bool fits = list && needed <= *size;
    *size = needed;
    return fits ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device,
                                             nvmlProcessUtilizationSample_t *list, unsigned *count,
                                             unsigned long long since)
{
    struct view view;
    TRY(view_of(device, &view));
    if (view.whole || !count)
        return CALL_NVML(nvmlDeviceGetProcessUtilization, device, list, count, since);
    SCOPED_SAMPLES own = {0};
    TRY(own_samples(device, &view, since, &own));
    TRY(check_capacity(list, count, own.count));
    for (unsigned i = 0; i < own.count; i++)
        list[i] = own.list[i];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetProcessesUtilizationInfo(nvmlDevice_t device,
                                                   nvmlProcessesUtilizationInfo_t *info)
{
    struct view view;
    TRY(view_of(device, &view));
    if (view.whole || !info)
        return CALL_NVML(nvmlDeviceGetProcessesUtilizationInfo, device, info);
    if (info->version != nvmlProcessesUtilizationInfo_v1)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    SCOPED_SAMPLES own = {0};
    TRY(own_samples(device, &view, info->lastSeenTimeStamp, &own));
    TRY(check_capacity(info->procUtilArray, &info->processSamplesCount, own.count));
    for (unsigned i = 0; i < own.count; i++) {
        const nvmlProcessUtilizationSample_t *sample = &own.list[i];
        info->procUtilArray[i] = (nvmlProcessUtilizationInfo_v1_t){sample->timeStamp,
                                                                   sample->pid,
                                                                   sample->smUtil,
                                                                   sample->memUtil,
                                                                   sample->encUtil,
                                                                   sample->decUtil,
                                                                   0,
                                                                   0};
    }
    return NVML_SUCCESS;
}

static bool is_newest_of_its_process(const struct samples *samples, unsigned n)
{
    for (unsigned i = 0; i < samples->count; i++) {
        if (samples->list[i].pid == samples->list[n].pid &&
            samples->list[i].timeStamp > samples->list[n].timeStamp)
            return false;
    }
    return true;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates)
{
    struct view view;
    TRY(view_of(device, &view));
    TRY(CALL_NVML(nvmlDeviceGetUtilizationRates, device, rates));
    if (view.whole)
        return NVML_SUCCESS;

    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    unsigned long long since =
        (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000 - RECENT_US;
    SCOPED_SAMPLES own = {0};
    // If there are no samples, for whatever reason, the tenant shows as idle.
    own_samples(device, &view, since, &own);
    nvmlUtilization_t sum = {0};
    for (unsigned i = 0; i < own.count; i++) {
        if (is_newest_of_its_process(&own, i)) {
            sum.gpu += own.list[i].smUtil;
            sum.memory += own.list[i].memUtil;
        }
    }
    *rates =
        (nvmlUtilization_t){(unsigned)min_u64(sum.gpu, 100), (unsigned)min_u64(sum.memory, 100)};
    return NVML_SUCCESS;
}

// The utilization history is for the whole device, and cannot be filtered.
nvmlReturn_t nvmlDeviceGetSamples(nvmlDevice_t device, nvmlSamplingType_t type,
                                  unsigned long long since, int *value_type, unsigned *count,
                                  nvmlSample_t *samples)
{
    struct view view;
    TRY(view_of(device, &view));
    if (!view.whole &&
        (type == NVML_GPU_UTILIZATION_SAMPLES || type == NVML_MEMORY_UTILIZATION_SAMPLES))
        return NVML_ERROR_NOT_SUPPORTED;
    return CALL_NVML(nvmlDeviceGetSamples, device, type, since, value_type, count, samples);
}
