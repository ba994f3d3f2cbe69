// Functions by name, and names of errors.
#include <string.h>

#include "cuda_sim.h"

#define FIRST(name, since) {#name, since, name}
#define SECOND(name, since) {#name, since, name##_v2}
// A version of the function that a real driver has and the simulator has not.
#define ABSENT(name, since) {#name, since, NULL}

// The rows of one name are in order of version.
static const struct row {
    const char *name;
    int since;
    void *function;
} rows[] = {
    FIRST(cuInit, 2000),
    FIRST(cuDriverGetVersion, 2020),
    FIRST(cuGetErrorName, 6000),
    FIRST(cuGetErrorString, 6000),
    FIRST(cuGetProcAddress, 11030),
    SECOND(cuGetProcAddress, 12000),
    FIRST(cuDeviceGet, 2000),
    FIRST(cuDeviceGetCount, 2000),
    FIRST(cuDeviceGetName, 2000),
    FIRST(cuDeviceGetUuid, 9020),
    SECOND(cuDeviceGetUuid, 11040),
    FIRST(cuDeviceGetAttribute, 2000),
    SECOND(cuDeviceTotalMem, 3020),
    FIRST(cuDevicePrimaryCtxRetain, 7000),
    SECOND(cuDevicePrimaryCtxRelease, 11000),
    SECOND(cuCtxCreate, 3020),
    ABSENT(cuCtxCreate, 11040),
    SECOND(cuCtxDestroy, 4000),
    FIRST(cuCtxSetCurrent, 4000),
    FIRST(cuCtxGetCurrent, 4000),
    SECOND(cuCtxPushCurrent, 4000),
    SECOND(cuCtxPopCurrent, 4000),
    FIRST(cuCtxGetDevice, 2000),
    ABSENT(cuCtxGetDevice, 13000),
    FIRST(cuCtxSynchronize, 2000),
    ABSENT(cuCtxSynchronize, 13000),
    SECOND(cuMemAlloc, 3020),
    SECOND(cuMemFree, 3020),
    SECOND(cuMemGetInfo, 3020),
    SECOND(cuMemcpyHtoD, 3020),
    SECOND(cuMemcpyDtoH, 3020),
    SECOND(cuMemsetD8, 3020),
    FIRST(cuModuleLoadData, 2000),
    FIRST(cuModuleUnload, 2000),
    FIRST(cuModuleGetFunction, 2000),
    FIRST(cuLaunchKernel, 4000),
};

CUresult cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                             CUdriverProcAddressQueryResult *status)
{
    int newest;
    TRY(cuDriverGetVersion(&newest));
    REQUIRE(name && function && version <= newest && flags <= 2);
    bool later = false;
    *function = NULL;
    for (const struct row *row = rows; row < rows + sizeof rows / sizeof *rows; row++) {
        if (strcmp(row->name, name) != 0)
            continue;
        if (row->since <= version)
            *function = row->function;
        else
            later = true;
    }
    if (status && *function)
        *status = CU_GET_PROC_ADDRESS_SUCCESS;
    else if (status)
        *status = later ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT
                        : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, uint64_t flags)
{
    TRY(cuGetProcAddress_v2(name, function, version, flags, NULL));
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

#define ERROR(code, text) {code, #code, text}
static const struct error {
    CUresult code;
    const char *name, *text;
} errors[] = {
    ERROR(CUDA_SUCCESS, "no error"),
    ERROR(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    ERROR(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    ERROR(CUDA_ERROR_NOT_INITIALIZED, "initialization error"),
    ERROR(CUDA_ERROR_NO_DEVICE, "no CUDA-capable device is detected"),
    ERROR(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"),
    ERROR(CUDA_ERROR_INVALID_CONTEXT, "invalid device context"),
    ERROR(CUDA_ERROR_INVALID_HANDLE, "invalid resource handle"),
    ERROR(CUDA_ERROR_NOT_FOUND, "named symbol not found"),
    ERROR(CUDA_ERROR_CONTEXT_IS_DESTROYED, "context is destroyed"),
    ERROR(CUDA_ERROR_UNKNOWN, "unknown error"),
};

static CUresult describe(CUresult code, const char **answer, bool by_name)
{
    REQUIRE(answer);
    *answer = NULL;
    for (size_t i = 0; i < sizeof errors / sizeof *errors; i++)
        if (errors[i].code == code)
            *answer = by_name ? errors[i].name : errors[i].text;
    return *answer ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult code, const char **name)
{
    return describe(code, name, true);
}

CUresult cuGetErrorString(CUresult code, const char **text)
{
    return describe(code, text, false);
}
