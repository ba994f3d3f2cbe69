// The last error of each thread, and the names and descriptions of errors.
#include "runtime.h"

static _Thread_local cudaError_t last_error;

// After one of these, the context is unusable.
static bool is_sticky(cudaError_t error)
{
    switch (error) {
    case cudaErrorECCUncorrectable:
    case cudaErrorNvlinkUncorrectable:
    case cudaErrorContained:
    case cudaErrorIllegalAddress:
    case cudaErrorLaunchTimeout:
    case cudaErrorAssert:
    case cudaErrorHardwareStackError:
    case cudaErrorIllegalInstruction:
    case cudaErrorMisalignedAddress:
    case cudaErrorInvalidAddressSpace:
    case cudaErrorInvalidPc:
    case cudaErrorLaunchFailure:
    case cudaErrorTensorMemoryLeak:
        return true;
    default:
        return false;
    }
}

// "Not ready" is an answer, and not an error.
cudaError_t record_error(cudaError_t error)
{
    if (error == cudaSuccess || error == cudaErrorNotReady)
        return error;
    if (is_sticky(error))
        set_sticky_error(error);
    last_error = error;
    return error;
}

EXPORT cudaError_t cudaPeekAtLastError(void)
{
    return last_error;
}

EXPORT cudaError_t cudaGetLastError(void)
{
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

static const char unrecognized[] = "unrecognized error code";

EXPORT const char *cudaGetErrorName(cudaError_t error)
{
    switch (error) {
#define ERROR(name, number)                                                                        \
    case name:                                                                                     \
        return #name;
#include "toolkit/runtime_errors.h"
    default:
        return unrecognized;
    }
}

// Describes the errors that the driver does not have, and one for which it must not be asked.
static const char *own_description(cudaError_t error)
{
    switch (error) {
    case cudaErrorInitializationError:
        return "initialization error";
    case cudaErrorInvalidConfiguration:
        return "invalid configuration argument";
    case cudaErrorInvalidPitchValue:
        return "invalid pitch argument";
    case cudaErrorInvalidSymbol:
        return "invalid device symbol";
    case cudaErrorInvalidMemcpyDirection:
        return "invalid copy direction for memcpy";
    case cudaErrorInsufficientDriver:
        return "the GPU's driver is too old for this version of the CUDA runtime";
    case cudaErrorMissingConfiguration:
        return "a kernel was called without a launch configuration";
    case cudaErrorInvalidDeviceFunction:
        return "invalid device function";
    default:
        return NULL;
    }
}

EXPORT const char *cudaGetErrorString(cudaError_t error)
{
    const char *name = cudaGetErrorName(error);
    const char *text = own_description(error);
    if (!text && name != unrecognized && cuGetErrorString((CUresult)error, &text) != CUDA_SUCCESS)
        text = NULL;
    return text ? text : name;
}
