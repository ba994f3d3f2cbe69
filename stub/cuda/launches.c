// Hooks for every call that gives a device work, except graph launches and copies.c. Memsets and
// copies between device pointers count as kernels, since that is how the driver runs them.
#include "gated.h"

#define GEOMETRY                                                                                   \
    unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,         \
        unsigned block_z, unsigned shared_bytes
#define PASS_GEOMETRY grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes

static uint32_t kernel_kind(CUfunction function, unsigned x, unsigned y, unsigned z)
{
    return kind_of(function, (uint64_t)x * y * z);
}

HOOK_WITH_PER_THREAD(cuLaunchKernel, _ptsz,
                     (CUfunction function, GEOMETRY, CUstream stream, void **parameters,
                      void **extra),
                     stream, kernel_kind(function, grid_x, grid_y, grid_z), function, PASS_GEOMETRY,
                     stream, parameters, extra)

HOOK_WITH_PER_THREAD(cuLaunchCooperativeKernel, _ptsz,
                     (CUfunction function, GEOMETRY, CUstream stream, void **parameters), stream,
                     kernel_kind(function, grid_x, grid_y, grid_z), function, PASS_GEOMETRY, stream,
                     parameters)

HOOK_WITH_PER_THREAD(
    cuLaunchKernelEx, _ptsz,
    (const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra),
    config ? config->hStream : NULL,
    config ? kernel_kind(function, config->gridDimX, config->gridDimY, config->gridDimZ) : 0,
    config, function, parameters, extra)

HOOK(cuLaunch, (CUfunction function), CU_STREAM_LEGACY, kind_of(function, 1), function)

HOOK(cuLaunchGrid, (CUfunction function, int width, int height), CU_STREAM_LEGACY,
     kernel_kind(function, (unsigned)width, (unsigned)height, 1), function, width, height)

HOOK(cuLaunchGridAsync, (CUfunction function, int width, int height, CUstream stream),
     stream_or_legacy(stream), kernel_kind(function, (unsigned)width, (unsigned)height, 1),
     function, width, height, stream)

CUresult cuLaunchCooperativeKernelMultiDevice(CUDA_LAUNCH_PARAMS *parts, unsigned count,
                                              unsigned flags)
{
    if (!parts || count > TENANT_MAX_DEVICES || take_fast_path())
        return CALL_CUDA(cuLaunchCooperativeKernelMultiDevice, parts, count, flags);
    struct launch launches[TENANT_MAX_DEVICES];
    for (unsigned i = 0; i < count; i++) {
        launches[i] = (struct launch){.stream = stream_or_legacy(parts[i].hStream),
                                      .kind = kernel_kind(parts[i].function, parts[i].gridDimX,
                                                          parts[i].gridDimY, parts[i].gridDimZ),
                                      .kernels = 1};
        gate_enter(&launches[i]);
    }
    CUresult result =
        UNLESS_REFUSED(CALL_CUDA(cuLaunchCooperativeKernelMultiDevice, parts, count, flags));
    for (unsigned i = 0; i < count; i++)
        gate_exit(&launches[i], result == CUDA_SUCCESS);
    return result;
}

// Defines the hooks of a synchronous call and its Async form, each with its per-thread variant.
#define HOOK_SYNC_AND_ASYNC(symbol, async, parameters, size, ...)                                  \
    HOOK_WITH_PER_THREAD(symbol, _ptds, (UNWRAP parameters), NULL, kind_of(symbol, size),          \
                         __VA_ARGS__)                                                              \
    HOOK_WITH_PER_THREAD(async, _ptsz, (UNWRAP parameters, CUstream stream), stream,               \
                         kind_of(symbol, size), __VA_ARGS__, stream)

#define HOOK_MEMSETS(bits, type)                                                                   \
    HOOK_SYNC_AND_ASYNC(cuMemsetD##bits##_v2, cuMemsetD##bits##Async,                              \
                        (CUdeviceptr to, type value, size_t count), count, to, value, count)       \
    HOOK_SYNC_AND_ASYNC(cuMemsetD2D##bits##_v2, cuMemsetD2D##bits##Async,                          \
                        (CUdeviceptr to, size_t pitch, type value, size_t width, size_t height),   \
                        width *height, to, pitch, value, width, height)

HOOK_MEMSETS(8, unsigned char)
HOOK_MEMSETS(16, unsigned short)
HOOK_MEMSETS(32, unsigned)
HOOK_SYNC_AND_ASYNC(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2,
                    (CUdeviceptr to, CUdeviceptr from, size_t bytes), bytes, to, from, bytes)
