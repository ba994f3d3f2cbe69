// Takes 2 GiB, prints a step as cuda-probe would, and waits to be killed. It bypasses the stub
// when it is linked statically, or is a library that deepbind.c opens.
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

#include "../../../include/abi/cuda.h"

#define CALL(function, ...) ((__typeof__(function) *)dlsym(driver, #function))(__VA_ARGS__)

int main(int argc, char **argv)
{
    // Given arguments, it starts again with them as its whole environment.
    if (argc > 1)
        return execle(argv[0], argv[0], NULL, argv + 1);

    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (!driver) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    CUcontext context;
    CUdeviceptr memory;
    int failed = CALL(cuInit, 0) || CALL(cuDevicePrimaryCtxRetain, &context, 0) ||
                 CALL(cuCtxSetCurrent, context) || CALL(cuMemAlloc_v2, &memory, (size_t)2 << 30);
    printf("take result=%d\n", failed);
    fflush(stdout);
    return pause();
}
