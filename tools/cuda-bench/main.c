// Times one of the driver's calls, and prints nanoseconds for each call on each thread.
//
//   cuda-bench launch|pair|query THREADS LIVE_ALLOCATIONS
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "abi/cuda.h"

// A burst fits in the device's queue, so no launch blocks on a full queue.
enum { BURST = 250, MAX_BURSTS = 800, MAX_THREADS = 8, ALLOCATION_BYTES = 4096 };
static const double max_seconds = 0.3;

static const char empty_ptx[] =
    ".version 6.0\n.target sm_60\n.address_size 64\n.visible .entry empty() { ret; }\n";

static CUcontext context;
static CUfunction kernel;
static void (*operation)(void);
static pthread_barrier_t start;

static void check(CUresult result)
{
    if (result != CUDA_SUCCESS) {
        fprintf(stderr, "cuda-bench: a call failed with error %d\n", result);
        exit(EXIT_FAILURE);
    }
}

static void launch(void)
{
    check(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
}

static void pair(void)
{
    CUdeviceptr pointer;
    check(cuMemAlloc_v2(&pointer, ALLOCATION_BYTES));
    check(cuMemFree_v2(pointer));
}

static void query(void)
{
    size_t free;
    size_t total;
    check(cuMemGetInfo_v2(&free, &total));
}

static double seconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void *measure(void *answer)
{
    check(cuCtxSetCurrent(context));
    for (int i = 0; i < BURST; i++)
        operation();
    pthread_barrier_wait(&start);

    double spent = 0;
    int bursts = 0;
    for (; bursts < MAX_BURSTS && spent < max_seconds; bursts++) {
        if (operation == launch)
            check(cuCtxSynchronize());
        double before = seconds();
        for (int i = 0; i < BURST; i++)
            operation();
        spent += seconds() - before;
    }
    *(double *)answer = spent * 1e9 / bursts / BURST;
    return NULL;
}

int main(int argc, char **argv)
{
    const char *name = argc == 4 ? argv[1] : "";
    if (strcmp(name, "launch") == 0)
        operation = launch;
    else if (strcmp(name, "pair") == 0)
        operation = pair;
    else if (strcmp(name, "query") == 0)
        operation = query;
    int thread_count = operation ? atoi(argv[2]) : 0;
    if (thread_count < 1 || thread_count > MAX_THREADS) {
        fputs("usage: cuda-bench launch|pair|query THREADS LIVE_ALLOCATIONS\n", stderr);
        return EXIT_FAILURE;
    }
    CUmodule module;
    check(cuInit(0));
    check(cuDevicePrimaryCtxRetain(&context, 0));
    check(cuCtxSetCurrent(context));
    check(cuModuleLoadData(&module, empty_ptx));
    check(cuModuleGetFunction(&kernel, module, "empty"));
    for (int live = atoi(argv[3]); live > 0; live--)
        check(cuMemAlloc_v2(&(CUdeviceptr){0}, ALLOCATION_BYTES));

    pthread_t threads[MAX_THREADS];
    double answers[MAX_THREADS];
    double sum = 0;
    pthread_barrier_init(&start, NULL, (unsigned)thread_count);
    for (int i = 0; i < thread_count; i++)
        if (pthread_create(&threads[i], NULL, measure, &answers[i]) != 0)
            return EXIT_FAILURE;
    for (int i = 0; i < thread_count; i++) {
        pthread_join(threads[i], NULL);
        sum += answers[i];
    }
    printf("%.1f\n", sum / thread_count);
    return EXIT_SUCCESS;
}
