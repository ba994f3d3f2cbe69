// Answers each line of input with a sample of a GPU, as cuda-load answers with its counts. It uses
// NVML alone, so it has no context to disturb the GPU with. A figure that NVML lacks is -1.
#include <dlfcn.h>

#include "abi/nvml_clocks.h"
#include "abi/nvml_queries.h"
#include "experiment.h"

// Gives what a query stores in `value`.
#define QUERY(type, call)                                                                          \
    ({                                                                                             \
        type value;                                                                                \
        (call) == NVML_SUCCESS ? (long long)value : -1;                                            \
    })

static long long clock_event_reasons(nvmlDevice_t gpu)
{
    __typeof__(nvmlDeviceGetCurrentClocksEventReasons) *query =
        dlsym(RTLD_DEFAULT, "nvmlDeviceGetCurrentClocksEventReasons");
    if (!query) // Older drivers have it under this name.
        query = dlsym(RTLD_DEFAULT, "nvmlDeviceGetCurrentClocksThrottleReasons");
    return query ? QUERY(unsigned long long, query(gpu, &value)) : -1;
}

static void sample(nvmlDevice_t gpu)
{
    nvmlUtilization_t rates;
    bool has_rates = nvmlDeviceGetUtilizationRates(gpu, &rates) == NVML_SUCCESS;
    REPORT("load clock=%lu utilization=%d sm_mhz=%lld memory_mhz=%lld reasons=%lld milliwatts=%lld "
           "limit_milliwatts=%lld celsius=%lld",
           now(), has_rates ? (int)rates.gpu : -1,
           QUERY(unsigned, nvmlDeviceGetClockInfo(gpu, NVML_CLOCK_SM, &value)),
           QUERY(unsigned, nvmlDeviceGetClockInfo(gpu, NVML_CLOCK_MEM, &value)),
           clock_event_reasons(gpu), QUERY(unsigned, nvmlDeviceGetPowerUsage(gpu, &value)),
           QUERY(unsigned, nvmlDeviceGetEnforcedPowerLimit(gpu, &value)),
           QUERY(unsigned, nvmlDeviceGetTemperature(gpu, 0, &value)));
}

void sample_clocks(char **arguments)
{
    nvmlDevice_t gpu;
    nvmlReturn_t result = nvmlInit_v2();
    if (result == NVML_SUCCESS)
        result = nvmlDeviceGetHandleByUUID(arguments[0], &gpu);
    if (result != NVML_SUCCESS)
        fail("open %s in NVML: %s", arguments[0], nvmlErrorString(result));
    for (int c = getchar(); c != EOF; c = getchar())
        if (c == '\n')
            sample(gpu);
}
