// The functions of the remote libcuda.so.1 that are generated from the table, and those about the
// library itself: its version, symbol lookup and error strings.
#include "cuda.h"
#include "cuda_unsupported.h"
#include "log.h"

const struct library library = {.role = ROLE_CUDA,
                                .invalid = CUDA_ERROR_INVALID_VALUE,
                                .out_of_memory = CUDA_ERROR_OUT_OF_MEMORY,
                                .lost = CUDA_ERROR_DEVICE_UNAVAILABLE,
                                .forbidden = CUDA_ERROR_NOT_PERMITTED,
                                .version_mismatch = CUDA_ERROR_SYSTEM_DRIVER_MISMATCH,
                                .locate = block_locate};

static int forward_per_thread(enum call_id id, uint64_t *arguments)
{
    for (int i = 0; i < calls[id].count; i++)
        if (calls[id].arguments[i].handle_kind == KIND_STREAM && !arguments[i])
            arguments[i] = (uintptr_t)CU_STREAM_PER_THREAD;
    return forward(id, arguments);
}

#define EXPORT_TWINNED(name, row, ...)                                                             \
    EXPORT_EXPORTED(name, row, __VA_ARGS__)                                                        \
    EXPORT_AS(name##_ptsz, (PARAMETERS(__VA_ARGS__)))                                              \
    {                                                                                              \
        return forward_per_thread(CALL_##row, NUMBERS(__VA_ARGS__));                               \
    }
#define CALL(name, client, worker, flags, ...) EXPORT_##client(name, name, __VA_ARGS__)
#include "../cuda_calls.h"
#include "../framework_calls.h"

int prorata_forward(enum call_id id, const uint64_t *arguments)
{
    return forward(id, arguments);
}

// Unversioned symbols that take the same arguments as their _v2. The other ones use 32-bit
// addresses.
EXPORT_EXPORTED(cuCtxCreate, cuCtxCreate_v2, MADE(CONTEXT), VALUE(unsigned), VALUE(CUdevice))
EXPORT_EXPORTED(cuCtxPushCurrent, cuCtxPushCurrent_v2, HANDLE(CONTEXT))
EXPORT_EXPORTED(cuEventDestroy, cuEventDestroy_v2, ENDED(EVENT))
EXPORT_EXPORTED(cuStreamDestroy, cuStreamDestroy_v2, ENDED(STREAM))

CUresult cuDriverGetVersion(int *version)
{
    TRY(ask_cuDriverGetVersion(version));
    *version = *version < NEWEST_CUDA ? *version : NEWEST_CUDA;
    return CUDA_SUCCESS;
}

// This needs no worker, because applications look up every function before they are ready to handle
// an error.
CUresult cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                             CUdriverProcAddressQueryResult *status)
{
    bool exists = false;
    CHECK_ARGUMENT(name && function && version <= NEWEST_CUDA &&
                   flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
    *function = find_function(name, version, flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM,
                              &exists);
    if (!status)
        return CUDA_SUCCESS;
    if (*function)
        *status = CU_GET_PROC_ADDRESS_SUCCESS;
    else if (exists)
        *status = CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
    else
        *status = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, uint64_t flags)
{
    TRY(cuGetProcAddress_v2(name, function, version, flags, NULL));
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

// The errors that this library returns by itself need names even when the worker is unreachable.
#define OWN_ERROR(code, text) {code, #code, text}
static const struct own_error {
    CUresult code;
    const char *name, *text;
} own_errors[] = {
    OWN_ERROR(CUDA_SUCCESS, "no error"),
    OWN_ERROR(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    OWN_ERROR(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    OWN_ERROR(CUDA_ERROR_DEVICE_UNAVAILABLE,
              "the GPU, or the worker that serves it, is unavailable"),
    OWN_ERROR(CUDA_ERROR_INVALID_IMAGE, "device kernel image is invalid"),
    OWN_ERROR(CUDA_ERROR_NOT_PERMITTED, "operation not permitted"),
    OWN_ERROR(CUDA_ERROR_NOT_SUPPORTED, "operation not supported"),
    OWN_ERROR(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH,
              "the client and the worker or its driver have incompatible versions"),
};

static int describe(CUresult code, const char **answer, bool by_name)
{
    CHECK_ARGUMENT(answer);
    *answer = NULL;
    for (size_t i = 0; i < sizeof own_errors / sizeof *own_errors; i++)
        if (own_errors[i].code == code)
            *answer = by_name ? own_errors[i].name : own_errors[i].text;
    if (*answer)
        return CUDA_SUCCESS;
    return by_name ? ask_cuGetErrorName(code, answer) : ask_cuGetErrorString(code, answer);
}

CUresult cuGetErrorName(CUresult code, const char **name)
{
    return describe(code, name, true);
}

CUresult cuGetErrorString(CUresult code, const char **text)
{
    return describe(code, text, false);
}
