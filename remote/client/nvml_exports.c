// The remote libnvidia-ml.so.1.
#include "client.h"

const struct library library = {.role = ROLE_NVML,
                                .invalid = NVML_ERROR_INVALID_ARGUMENT,
                                .exhausted = NVML_ERROR_MEMORY,
                                .lost = NVML_ERROR_GPU_IS_LOST,
                                .forbidden = NVML_ERROR_NO_PERMISSION,
                                .mismatched = NVML_ERROR_LIB_RM_VERSION_MISMATCH};

#define CALL(name, client, worker, how, ...) EXPORT_##client(name, name, __VA_ARGS__)
#include "../nvml_calls.h"

// While NVML is shut down its answers must come from the worker, which refuses.
static void count_users(int change)
{
    static atomic_int users;
    struct link *link;
    if (!link_get(&link))
        link->answers_suspended = (users += change) == 0;
}

nvmlReturn_t nvmlInitWithFlags(unsigned flags)
{
    TRY(ask_nvmlInitWithFlags(flags));
    count_users(+1);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlInit_v2(void)
{
    return nvmlInitWithFlags(0);
}

EXPORT_AS(nvmlInit, (void))
{
    return nvmlInitWithFlags(0);
}

nvmlReturn_t nvmlShutdown(void)
{
    TRY(ask_nvmlShutdown());
    count_users(-1);
    return NVML_SUCCESS;
}

const char *nvmlErrorString(nvmlReturn_t result)
{
    static const char *const texts[] = {
        [NVML_SUCCESS] = "Success",
        [NVML_ERROR_UNINITIALIZED] = "Uninitialized",
        [NVML_ERROR_INVALID_ARGUMENT] = "Invalid Argument",
        [NVML_ERROR_NOT_SUPPORTED] = "Not Supported",
        [NVML_ERROR_NO_PERMISSION] = "Insufficient Permissions",
        [NVML_ERROR_NOT_FOUND] = "Not Found",
        [NVML_ERROR_INSUFFICIENT_SIZE] = "Insufficient Size",
        [NVML_ERROR_DRIVER_NOT_LOADED] = "Driver Not Loaded",
        [NVML_ERROR_TIMEOUT] = "Timeout",
        [NVML_ERROR_FUNCTION_NOT_FOUND] = "Function Not Found",
        [NVML_ERROR_GPU_IS_LOST] = "The GPU, or the worker that serves it, is lost",
        [NVML_ERROR_LIB_RM_VERSION_MISMATCH] = "Version Mismatch",
        [NVML_ERROR_MEMORY] = "Insufficient Memory",
        [NVML_ERROR_ARGUMENT_VERSION_MISMATCH] = "Argument Version Mismatch",
    };
    bool known = result < sizeof texts / sizeof *texts && texts[result];
    return known ? texts[result] : "Unknown Error";
}
