// Asks for a share's size, and for more than it has. Built against the oldest glibc, it shows the
// stub at work there.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "../../../include/abi/cuda.h"

#define CALL(function, ...) ((__typeof__(function) *)dlsym(driver, #function))(__VA_ARGS__)

int main(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    CUcontext context;
    CUdeviceptr memory;
    size_t available, total;
    if (!driver || CALL(cuInit, 0) || CALL(cuDevicePrimaryCtxRetain, &context, 0) ||
        CALL(cuCtxSetCurrent, context) || CALL(cuMemGetInfo_v2, &available, &total))
        return 1;
    int first = CALL(cuMemAlloc_v2, &memory, total / 2 + 1);
    int second = CALL(cuMemAlloc_v2, &memory, total / 2 + 1);
    printf("total=%zu first=%d second=%d path=%s\n", total, first, second, getenv("PATH"));
}
