// GPU utilization, in total and per process. It is sampled five times a second, and a period is
// reported only once it has ended.
#include "engine.h"
#include "nvml_sim.h"

// Declares `name` as a GPU that has utilization samples, which one in MIG mode does not.
#define DECLARE_SAMPLED_GPU(name, handle)                                                          \
    DECLARE_GPU(name, handle);                                                                     \
    TRY(name->mig_enabled ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS)

// A half-open range of sample periods. `end` is the one in progress.
struct window {
    uint64_t first, end;
};

static struct window window_since(unsigned long long since_us)
{
    engine_advance();
    uint64_t end = state->advanced_to / SAMPLE_NS;
    uint64_t first = since_us / (SAMPLE_NS / 1000);
    uint64_t oldest = end - (HISTORY_LENGTH - 1);
    if (first < oldest)
        first = oldest;
    else if (first > end)
        first = end;
    return (struct window){first, end};
}

static unsigned long long end_us(uint64_t period)
{
    return (period + 1) * (SAMPLE_NS / 1000);
}

// Rounds up, so that only an idle process has zero.
static unsigned percent_of(uint64_t busy, uint64_t periods)
{
    uint64_t length = periods * SAMPLE_NS;
    if (!busy)
        return 0;
    return busy >= length ? 100 : (unsigned)((100 * busy + length - 1) / length);
}

static unsigned gpu_percent(const struct device *gpu, uint64_t period)
{
    return percent_of(busy_in(&state->engines[gpu->gpu].history, period), 1);
}

// As on an H200, a whole period is attributed to one process.
static unsigned process_percent(const struct device *gpu, struct window window, uint32_t slot)
{
    const struct history *history = &state->engines[gpu->gpu].history;
    uint64_t busy = 0;
    for (uint64_t period = window.first; period < window.end; period++)
        if (history->serials[period % HISTORY_LENGTH] == state->processes[slot].serial)
            busy += busy_in(history, period);
    return percent_of(busy, window.end - window.first);
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t handle, nvmlUtilization_t *rates)
{
    DECLARE_SAMPLED_GPU(gpu, handle);
    CHECK_ARGUMENT(rates);
    *rates = (nvmlUtilization_t){.gpu = gpu_percent(gpu, window_since(0).end - 1)};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetEncoderUtilization(nvmlDevice_t handle, unsigned *percent,
                                             unsigned *period_us)
{
    DECLARE_SAMPLED_GPU(gpu, handle);
    CHECK_ARGUMENT(percent && period_us);
    *percent = 0;
    *period_us = SAMPLE_NS / 1000;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetDecoderUtilization(nvmlDevice_t handle, unsigned *percent,
                                             unsigned *period_us)
{
    return nvmlDeviceGetEncoderUtilization(handle, percent, period_us);
}

nvmlReturn_t nvmlDeviceGetSamples(nvmlDevice_t handle, nvmlSamplingType_t type,
                                  unsigned long long since, int *value_type, unsigned *count,
                                  nvmlSample_t *samples)
{
    DECLARE_SAMPLED_GPU(gpu, handle);
    CHECK_ARGUMENT(count && value_type && (*count || !samples));
    uint64_t period = window_since(0).end - 1;
    nvmlSample_t sample = {.timeStamp = end_us(period)};
    if (type == NVML_GPU_UTILIZATION_SAMPLES)
        sample.sampleValue.uiVal = gpu_percent(gpu, period);
    else if (type == NVML_TOTAL_POWER_SAMPLES)
        TRY(nvmlDeviceGetPowerUsage(handle, &sample.sampleValue.uiVal));
    else if (type != NVML_MEMORY_UTILIZATION_SAMPLES)
        return NVML_ERROR_NOT_SUPPORTED;
    if (since >= sample.timeStamp)
        return NVML_ERROR_NOT_FOUND;
    *value_type = NVML_VALUE_TYPE_UNSIGNED_INT;
    *count = 1;
    if (samples)
        *samples = sample;
    return NVML_SUCCESS;
}

// Fills whichever of the two layouts is given. Idle processes have no sample.
static nvmlReturn_t sample_processes(const struct device *gpu, unsigned long long since,
                                     unsigned *count, nvmlProcessUtilizationSample_t *samples,
                                     nvmlProcessUtilizationInfo_v1_t *infos)
{
    struct window window = window_since(since);
    unsigned long long stamp = end_us(window.end - 1);
    unsigned capacity = samples || infos ? *count : 0;
    *count = 0;
    for (uint32_t slot = 0; slot < state->slots_used; slot++) {
        unsigned pid = pid_in_slot(slot, state->pids == PIDS_OWN);
        unsigned percent = pid ? process_percent(gpu, window, slot) : 0;
        if (!percent)
            continue;
        (*count)++;
        if (*count > capacity)
            continue;
        if (samples) {
            samples[*count - 1] =
                (nvmlProcessUtilizationSample_t){.pid = pid, .timeStamp = stamp, .smUtil = percent};
        } else {
            infos[*count - 1] = (nvmlProcessUtilizationInfo_v1_t){
                .pid = pid, .timeStamp = stamp, .smUtil = percent};
        }
    }
    if (!*count)
        return NVML_ERROR_NOT_FOUND;
    return *count > capacity ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t handle,
                                             nvmlProcessUtilizationSample_t *samples,
                                             unsigned *count, unsigned long long since)
{
    DECLARE_SAMPLED_GPU(gpu, handle);
    CHECK_ARGUMENT(count);
    return sample_processes(gpu, since, count, samples, NULL);
}

nvmlReturn_t nvmlDeviceGetProcessesUtilizationInfo(nvmlDevice_t handle,
                                                   nvmlProcessesUtilizationInfo_t *info)
{
    DECLARE_SAMPLED_GPU(gpu, handle);
    CHECK_ARGUMENT(info);
    if (info->version != nvmlProcessesUtilizationInfo_v1)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    return sample_processes(gpu, info->lastSeenTimeStamp, &info->processSamplesCount, NULL,
                            info->procUtilArray);
}
