// Errors, time, contexts and kernels.
#include <dlfcn.h>
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "../cuda-load/spin.h"
#include "experiment.h"

// It skips the exit handlers: the driver's may hang once a call has failed.
static _Noreturn void quit(int status, const char *format, va_list arguments)
{
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    _Exit(status);
}

void fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    quit(EXIT_FAILURE, format, arguments);
}

void unsupported(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    quit(EXIT_UNSUPPORTED, format, arguments);
}

void must(CUresult result, const char *call)
{
    if (result == CUDA_SUCCESS)
        return;
    if (result == CUDA_ERROR_NOT_SUPPORTED)
        unsupported("the driver does not support %s", call);
    // Asking for the error's name could block, in a process that is locked for a checkpoint.
    fail("%s returned CUDA error %d", call, result);
}

long must_sys(long result, const char *call)
{
    if (result == -1)
        fail("%s: %s", call, strerror(errno));
    return result;
}

void *find_function(const char *name)
{
    void *function = dlsym(RTLD_DEFAULT, name);
    if (!function)
        unsupported("the driver is too old to have %s", name);
    return function;
}

uint64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

CUcontext open_context(void)
{
    CUdevice device;
    CUcontext context;
    MUST(cuInit(0));
    MUST(cuDeviceGet(&device, 0));
    MUST(cuDevicePrimaryCtxRetain(&context, device));
    MUST(cuCtxSetCurrent(context));
    return context;
}

CUstream new_stream(void)
{
    CUstream stream;
    MUST(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

CUfunction load_kernel(const char *ptx, const char *name)
{
    CUmodule module;
    CUfunction kernel;
    MUST(cuModuleLoadData(&module, ptx));
    MUST(cuModuleGetFunction(&kernel, module, name));
    return kernel;
}

void spin(uint64_t ns, CUstream stream)
{
    static CUfunction kernel;
    if (!kernel)
        kernel = load_kernel(spin_ptx, "spin");
    MUST(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&ns}, NULL));
}

void answer(const char *question, long long value)
{
    REPORT("answer question=%s value=%lld", question, value);
}

// The simulator knows this kernel by its name.
static const char total_ptx[] = ".version 6.0\n.target sm_60\n.address_size 64\n"
                                ".visible .entry total(.param .u64 out, .param .u32 word) {\n"
                                "  .reg .u32 value; .reg .u64 at;\n"
                                "  ld.param.u64 at, [out]; cvta.to.global.u64 at, at;\n"
                                "  ld.param.u32 value, [word]; st.global.u32 [at], value;\n"
                                "  ret;\n}\n";

CUfunction load_store_kernel(void)
{
    return load_kernel(total_ptx, "total");
}

void store(CUfunction total, CUdeviceptr address, uint32_t word, CUstream stream)
{
    MUST(cuLaunchKernel(total, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&address, &word}, NULL));
}

size_t free_memory(void)
{
    size_t free;
    size_t total;
    MUST(cuMemGetInfo_v2(&free, &total));
    return free;
}
