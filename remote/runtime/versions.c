// Versions, and access to the driver's functions through the runtime.
#include "runtime.h"

static cudaError_t runtime_version(int *version)
{
    REQUIRE(version, InvalidValue);
    *version = RUNTIME_VERSION;
    return cudaSuccess;
}

// With no driver the version is zero, and that is not an error.
static cudaError_t driver_version(int *version)
{
    REQUIRE(version, InvalidValue);
    if (cuDriverGetVersion(version) != CUDA_SUCCESS)
        *version = 0;
    return cudaSuccess;
}

static cudaError_t find_entry_point(const char *name, void **function, unsigned version,
                                    uint64_t flags, CUstream default_stream,
                                    CUdriverProcAddressQueryResult *status)
{
    int newest;
    TRY(initialize());
    TRY(cuDriverGetVersion(&newest));
    if (!flags && default_stream == CU_STREAM_PER_THREAD)
        flags = CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    return cuGetProcAddress_v2(name, function, version < (unsigned)newest ? (int)version : newest,
                               flags, status);
}

API(cudaRuntimeGetVersion, (int *version), runtime_version(version))
API(cudaDriverGetVersion, (int *version), driver_version(version))
STREAM_API(cudaGetDriverEntryPoint, _ptsz,
           (const char *name, void **function, uint64_t flags,
            CUdriverProcAddressQueryResult *status),
           find_entry_point(name, function, RUNTIME_VERSION, flags, default_stream, status))
STREAM_API(cudaGetDriverEntryPointByVersion, _ptsz,
           (const char *name, void **function, unsigned version, uint64_t flags,
            CUdriverProcAddressQueryResult *status),
           find_entry_point(name, function, version, flags, default_stream, status))
