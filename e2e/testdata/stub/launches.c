// Launches that try the stub's accounts of time.
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "../../../include/abi/cuda_work.h"

#define OK(call)                                                                                   \
    do {                                                                                           \
        if (call) {                                                                                \
            fprintf(stderr, "line %d: %s failed\n", __LINE__, #call);                              \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)

static CUfunction kernel(const char *name)
{
    CUmodule module;
    CUfunction function;
    OK(cuModuleLoadData(&module, ""));
    OK(cuModuleGetFunction(&function, module, name));
    return function;
}

static void launch(CUfunction function, uint64_t parameter)
{
    OK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&parameter}, NULL));
}

static CUcontext work_in_new_context(void)
{
    CUcontext context;
    OK(cuCtxCreate_v2(&context, 0, 0));
    launch(kernel("spin"), 40000000);
    OK(cuCtxSynchronize());
    return context;
}

// More than a window of work follows a kernel that only the last launch ends.
static void stuck(void)
{
    CUcontext context;
    OK(cuCtxCreate_v2(&context, 0, 0));
    CUfunction spin = kernel("spin");
    launch(kernel("meet"), 1);
    for (int i = 0; i < 200; i++)
        launch(spin, 1000);
    OK(cuCtxCreate_v2(&(CUcontext){0}, 0, 0));
    launch(kernel("meet"), 1);
    OK(cuCtxSynchronize_v2(context));
}

static uint64_t now_ms(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000 + (uint64_t)time.tv_nsec / 1000000;
}

// Prints how many kernels of 50 ms are let in within 100 ms, after many tiny ones of the same grid,
// or with a new grid each time once the first few have been measured.
static void surprise(bool new_grids)
{
    OK(cuCtxCreate_v2(&(CUcontext){0}, 0, 0));
    CUfunction spin = kernel("spin");
    uint64_t ns = new_grids ? 50000000 : 1000;
    unsigned grid = 1, count = 0;
    for (int i = 0; i < (new_grids ? 30 : 2000); i++)
        OK(cuLaunchKernel(spin, grid += new_grids, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&ns}, NULL));
    OK(cuCtxSynchronize());
    ns = 50000000;
    for (uint64_t end = now_ms() + 100; now_ms() < end; count++)
        OK(cuLaunchKernel(spin, grid += new_grids, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&ns}, NULL));
    printf("%u", count);
}

// It runs after the stub's thread has stopped.
static void launch_at_exit(void)
{
    for (int i = 0; i < 3; i++)
        OK(usleep(100000) || cuCtxDestroy_v2(work_in_new_context()));
}

int main(int argc, char **argv)
{
    const char *name = argc > 1 ? argv[1] : "";
    OK(cuInit(0));
    if (strcmp(name, "exit") == 0)
        OK(atexit(launch_at_exit) || usleep(1000) || !work_in_new_context() ||
           !work_in_new_context());
    if (strcmp(name, "warm-up") == 0 || strcmp(name, "new-grids") == 0)
        surprise(*name == 'n');
    if (strcmp(name, "once") == 0)
        work_in_new_context();
    if (strcmp(name, "stuck") == 0)
        stuck();
    for (int i = 0; strcmp(name, "contexts") == 0 && i < 6; i++)
        OK(cuCtxDestroy_v2(work_in_new_context()));
    // The child has no thread of the stub's, and must not wait for one as it exits.
    for (int i = 0, status; strcmp(name, "fork") == 0 && i < 6; i++) {
        CUcontext context = work_in_new_context();
        if (fork() == 0)
            exit(0);
        OK(wait(&status) < 0 || status || cuCtxDestroy_v2(context));
    }
    return 0;
}
