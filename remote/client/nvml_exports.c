// The exported functions of the remote libnvidia-ml.so.1.
#include "client.h"
#include "nvml_errors.h"

const struct library library = {.role = ROLE_NVML,
                                .invalid = NVML_ERROR_INVALID_ARGUMENT,
                                .out_of_memory = NVML_ERROR_MEMORY,
                                .lost = NVML_ERROR_GPU_IS_LOST,
                                .forbidden = NVML_ERROR_NO_PERMISSION,
                                .version_mismatch = NVML_ERROR_LIB_RM_VERSION_MISMATCH};

#define CALL(name, client, worker, flags, ...) EXPORT_##client(name, name, __VA_ARGS__)
#include "../nvml_calls.h"

// Counts nvmlInit calls. While NVML is shut down the reply cache is bypassed, so that queries fail
// as they should.
static void count_users(int change)
{
    static atomic_int users;
    struct session *session;
    if (session_get(&session) != 0)
        return;
    int remaining = atomic_fetch_add(&users, change) + change;
    session->reply_cache_disabled = remaining == 0;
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
    return result == NVML_ERROR_GPU_IS_LOST ? "The GPU, or the worker that serves it, is lost"
                                            : nvml_error_text(result);
}
