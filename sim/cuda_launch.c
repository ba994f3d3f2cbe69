// Modules and kernels. Any image loads and has every kernel. The one named "spin" keeps the device
// busy for the nanoseconds in its first parameter; a device runs kernels in order of arrival.
#include <stdlib.h>
#include <string.h>

#include "cuda_sim.h"

enum { MAX_BLOCK_THREADS = 1024 };

struct CUfunc_st {
    CUmodule module;
};

struct CUmod_st {
    CUcontext context;
    struct CUfunc_st spin, other;
};

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    CUcontext context;
    TRY(current_context(&context));
    REQUIRE(module && image);
    CUmodule loaded = malloc(sizeof *loaded);
    if (!loaded)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *loaded = (struct CUmod_st){context, {loaded}, {loaded}};
    *module = loaded;
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module)
{
    TRY(check_initialized());
    if (!module)
        return CUDA_ERROR_INVALID_HANDLE;
    free(module);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    TRY(check_initialized());
    REQUIRE(function && name);
    if (!module)
        return CUDA_ERROR_INVALID_HANDLE;
    *function = strcmp(name, "spin") == 0 ? &module->spin : &module->other;
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra)
{
    CUcontext context;
    TRY(current_context(&context));
    // The only streams are the default ones, whose handles are 0, 1 and 2.
    if (!function || function->module->context != context || (uintptr_t)stream > 2)
        return CUDA_ERROR_INVALID_HANDLE;
    uint64_t threads = (uint64_t)block_x * block_y * block_z, duration = 0;
    REQUIRE(grid_x && grid_y && grid_z && threads && threads <= MAX_BLOCK_THREADS);
    REQUIRE(shared_bytes <= 48 << 10 && !(parameters && extra));
    if (function == &function->module->spin) {
        REQUIRE(parameters && parameters[0]);
        memcpy(&duration, parameters[0], sizeof duration);
    }

    context->busy_until = device_run(context->device, duration);
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void)
{
    CUcontext context;
    TRY(current_context(&context));
    for (uint64_t now, end = context->busy_until; (now = now_ns()) < end;)
        sleep_ns(end - now);
    return CUDA_SUCCESS;
}
