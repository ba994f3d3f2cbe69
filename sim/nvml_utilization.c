// How much of the last second a card has spent in kernels, in all and for each process.
#include "nvml_sim.h"

enum { WINDOW_NS = 1000000000, EVERYONE = 0 };

// Declares `name` as a card that keeps samples, which one in MIG mode does not.
#define SAMPLED(name, handle)                                                                      \
    CARD(name, handle);                                                                            \
    TRY(name->mig_enabled ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS)

struct window {
    uint64_t start, end;
};

static struct window window_since(const struct device *card, unsigned long long since_us)
{
    uint64_t now = now_ns();
    struct window window = {now - WINDOW_NS, now};
    if (since_us >= now / 1000)
        return (struct window){now, now};
    if (since_us * 1000 > window.start)
        window.start = since_us * 1000;
    // Many short kernels overrun the ring. What is left of it then speaks for the whole window.
    uint32_t count = card->run_count;
    uint64_t oldest = state->runs[card->card][count % MAX_RUNS].start;
    if (count >= MAX_RUNS && oldest > window.start)
        window = (struct window){oldest, oldest < now ? now : card->busy_until};
    return window;
}

// Rounds up, so that only an idle process has zero.
static unsigned busy_percent(const struct device *card, struct window window, uint32_t serial)
{
    uint64_t busy = 0, length = window.end - window.start;
    for (uint32_t i = 0; i < MAX_RUNS && i < card->run_count; i++) {
        const struct run *run = &state->runs[card->card][i];
        uint64_t end = run->end, start = run->start;
        start = start > window.start ? start : window.start;
        end = end < window.end ? end : window.end;
        if (start < end && (serial == EVERYONE || run->process_serial == serial))
            busy += end - start;
    }
    return !busy ? 0 : busy >= length ? 100 : (unsigned)((100 * busy + length - 1) / length);
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t handle, nvmlUtilization_t *rates)
{
    SAMPLED(card, handle);
    REQUIRE(rates);
    *rates = (nvmlUtilization_t){.gpu = busy_percent(card, window_since(card, 0), EVERYONE)};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetEncoderUtilization(nvmlDevice_t handle, unsigned *percent,
                                             unsigned *period_us)
{
    SAMPLED(card, handle);
    REQUIRE(percent && period_us);
    *percent = 0;
    *period_us = WINDOW_NS / 1000;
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
    SAMPLED(card, handle);
    REQUIRE(count && value_type && (*count || !samples));
    nvmlSample_t sample = {.timeStamp = now_ns() / 1000};
    if (type == NVML_GPU_UTILIZATION_SAMPLES)
        sample.sampleValue.uiVal = busy_percent(card, window_since(card, since), EVERYONE);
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
static nvmlReturn_t sample_processes(const struct device *card, unsigned long long since,
                                     unsigned *count, nvmlProcessUtilizationSample_t *samples,
                                     nvmlProcessUtilizationInfo_v1_t *infos)
{
    struct window window = window_since(card, since);
    unsigned long long stamp = now_ns() / 1000;
    unsigned room = samples || infos ? *count : 0;
    *count = 0;
    for (uint32_t slot = 0; slot < state->slots_used; slot++) {
        unsigned pid = pid_in_slot(slot, state->pids == PIDS_OWN);
        unsigned percent = pid ? busy_percent(card, window, state->processes[slot].serial) : 0;
        if (!percent || (*count)++ >= room)
            continue;
        if (samples)
            samples[*count - 1] =
                (nvmlProcessUtilizationSample_t){.pid = pid, .timeStamp = stamp, .smUtil = percent};
        else
            infos[*count - 1] = (nvmlProcessUtilizationInfo_v1_t){
                .pid = pid, .timeStamp = stamp, .smUtil = percent};
    }
    if (!*count)
        return NVML_ERROR_NOT_FOUND;
    return *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t handle,
                                             nvmlProcessUtilizationSample_t *samples,
                                             unsigned *count, unsigned long long since)
{
    SAMPLED(card, handle);
    REQUIRE(count);
    return sample_processes(card, since, count, samples, NULL);
}

nvmlReturn_t nvmlDeviceGetProcessesUtilizationInfo(nvmlDevice_t handle,
                                                   nvmlProcessesUtilizationInfo_t *info)
{
    SAMPLED(card, handle);
    REQUIRE(info);
    if (info->version != nvmlProcessesUtilizationInfo_v1)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    return sample_processes(card, info->lastSeenTimeStamp, &info->processSamplesCount, NULL,
                            info->procUtilArray);
}
