// Sequences of calls that have broken other limiters. Each runs under a grant of 4 GiB on each of
// two cards, and checks what it is charged as it goes.
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../../include/abi/cuda_memory.h"
#include "../../../include/abi/nvml.h"

#define MIB (1LL << 20)
#define GIB (1LL << 30)
#define CONTEXT (400 * MIB)

#define EXPECT(got, want)                                                                          \
    do {                                                                                           \
        long long got_ = (long long)(got), want_ = (long long)(want);                              \
        if (got_ != want_) {                                                                       \
            fprintf(stderr, "line %d: %s is %lld, want %lld\n", __LINE__, #got, got_, want_);      \
            _exit(1);                                                                              \
        }                                                                                          \
    } while (0)
#define OK(call) EXPECT(call, CUDA_SUCCESS)
#define REFUSED(call) EXPECT(call, CUDA_ERROR_OUT_OF_MEMORY)

static CUcontext primary;
static CUdeviceptr pointer;
static char *program;

// Through NVML, which needs no context and makes the stub look at nothing afresh.
static long long used_on(unsigned card)
{
    nvmlDevice_t device;
    nvmlMemory_t memory;
    OK(nvmlDeviceGetHandleByIndex_v2(card, &device));
    OK(nvmlDeviceGetMemoryInfo(device, &memory));
    return (long long)memory.used;
}

static long long used(void)
{
    return used_on(0) - CONTEXT;
}

static void start(void)
{
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&primary, 0));
    OK(cuCtxSetCurrent(primary));
}

static CUmemGenericAllocationHandle block(size_t bytes, CUmemLocationType where, int id)
{
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location = {where, id}};
    if (where == CU_MEM_LOCATION_TYPE_DEVICE)
        properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    CUmemGenericAllocationHandle handle;
    OK(cuMemCreate(&handle, bytes, &properties, 0));
    return handle;
}

static CUmemoryPool pool_that_keeps(void)
{
    CUmemoryPool pool;
    OK(cuDeviceGetMemPool(&pool, 0));
    OK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &(uint64_t){UINT64_MAX}));
    return pool;
}

static void on_a_thread(void *(*function)(void *))
{
    pthread_t thread;
    OK(pthread_create(&thread, NULL, function, NULL));
    OK(pthread_join(thread, NULL));
}

static void every_free_takes_every_pointer(void)
{
    for (int round = 0; round < 6; round++) {
        OK(round % 2 ? cuMemAlloc_v2(&pointer, GIB) : cuMemAllocAsync(&pointer, GIB, NULL));
        EXPECT(used(), GIB);
        EXPECT(cuMemFree_v2(pointer + 512), CUDA_ERROR_INVALID_VALUE);
        OK(round < 2 ? cuMemFree_v2(pointer)
                     : (round < 4 ? cuMemFreeAsync : cuMemFreeAsync_ptsz)(pointer, NULL));
        OK(cuCtxSynchronize());
        EXPECT(used(), 0);
        EXPECT(cuMemFree_v2(pointer), CUDA_ERROR_INVALID_VALUE);
    }
    OK(cuMemFree_v2(0));
    EXPECT(cuMemAlloc_v2(&pointer, 0), CUDA_ERROR_INVALID_VALUE);
    EXPECT(cuMemAlloc_v2(NULL, GIB), CUDA_ERROR_INVALID_VALUE);
    REFUSED(cuMemAlloc_v2(&pointer, SIZE_MAX));
    REFUSED(cuMemAllocPitch_v2(&pointer, &(size_t){0}, 1ULL << 33, 1ULL << 31, 4));
    EXPECT(used(), 0);
}

static void padding_is_charged_and_comes_back(void)
{
    static CUdeviceptr pointers[2000];
    int count = 0;
    CUmodule module;
    while (cuMemAlloc_v2(&pointers[count], 2 * MIB + 4096) == CUDA_SUCCESS)
        count++;
    EXPECT(count, (4 * GIB - CONTEXT) / (4 * MIB));
    OK(cuMemFree_v2(pointers[--count]) || cuModuleLoadData(&module, "any image"));
    while (count)
        OK(cuMemFree_v2(pointers[--count]));
    OK(cuMemAlloc_v2(&pointer, 4 * GIB - CONTEXT - 2 * MIB));
}

static void pools_do_not_drift(void)
{
    CUmemoryPool pool;
    OK(cuDeviceGetMemPool(&pool, 0));
    for (int cycle = 0; cycle < 20000; cycle++) {
        if (cycle == 10000)
            pool_that_keeps();
        OK(cuMemAllocAsync(&pointer, (size_t)(1 + cycle * 7919 % 3000) * MIB, NULL));
        OK(cuMemFreeAsync(pointer, NULL));
        if (cycle % 3 == 0)
            OK(cuStreamSynchronize(NULL));
        uint64_t reserved;
        OK(cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved));
        EXPECT(used(), reserved);
    }
}

static void a_pool_is_trimmed_before_a_refusal(void)
{
    pool_that_keeps();
    OK(cuMemAllocAsync(&pointer, 3 * GIB, NULL));
    OK(cuMemFreeAsync(pointer, NULL));
    OK(cuCtxSynchronize());
    EXPECT(used(), 3 * GIB);
    OK(cuMemAlloc_v2(&pointer, 4 * GIB - CONTEXT - 10 * MIB));

    // One more MiB would fit, but not the step by which the pool grows.
    REFUSED(cuMemAllocAsync(&pointer, MIB, NULL));
    EXPECT(used(), 4 * GIB - CONTEXT - 10 * MIB);
}

static void a_pools_device_pays(void)
{
    CUcontext other;
    CUstream stream;
    CUmemoryPool pool;
    OK(cuDeviceGetDefaultMemPool(&pool, 1));
    OK(cuMemAllocFromPoolAsync(&pointer, GIB, pool, NULL));
    EXPECT(used_on(1), GIB);

    OK(cuCtxCreate_v2(&other, 0, 1));
    OK(cuStreamCreate(&stream, 0));
    OK(cuCtxPopCurrent_v2(NULL));
    OK(cuMemPoolCreate(&pool, &(CUmemPoolProps){.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                                .location = {CU_MEM_LOCATION_TYPE_DEVICE, 1}}));
    OK(cuDeviceSetMemPool(1, pool));
    OK(cuMemAllocAsync(&pointer, 2 * GIB, stream));
    REFUSED(cuMemAllocAsync(&pointer, GIB, stream));
    EXPECT(used_on(1), 3 * GIB + CONTEXT);
    EXPECT(used(), 0);
}

static void *create_blocks(void *unused)
{
    block(GIB, CU_MEM_LOCATION_TYPE_DEVICE, 1);
    block(8 * GIB, CU_MEM_LOCATION_TYPE_HOST_NUMA, 0);
    return unused;
}

static void blocks_need_no_context(void)
{
    on_a_thread(create_blocks);
    EXPECT(used(), 0);
    EXPECT(used_on(1), GIB);
}

static void expandable_segments(void)
{
    enum { PAGES = 1500, PAGE = 2 * MIB };
    static CUmemGenericAllocationHandle handles[PAGES];
    OK(cuMemAddressReserve(&pointer, 90 * GIB, 0, 0, 0));
    for (long i = 0; i < PAGES; i++) {
        handles[i] =
            block(PAGE, i == 7 ? CU_MEM_LOCATION_TYPE_HOST_NUMA : CU_MEM_LOCATION_TYPE_DEVICE, 0);
        OK(cuMemMap(pointer + i * PAGE, PAGE, 0, handles[i], 0));
    }
    for (int i = 0; i < 1000; i++)
        OK(cuMemRelease(handles[i]));
    EXPECT(used(), (PAGES - 1LL) * PAGE);
    EXPECT(cuMemUnmap(pointer, PAGE / 2), CUDA_ERROR_INVALID_VALUE);
    EXPECT(used(), (PAGES - 1LL) * PAGE);
    OK(cuMemUnmap(pointer, (size_t)PAGES * PAGE));
    EXPECT(used(), (PAGES - 1000LL) * PAGE);
}

static void an_import_is_not_charged_again(void)
{
    int fd;
    CUmemGenericAllocationHandle made = block(3 * GIB, CU_MEM_LOCATION_TYPE_DEVICE, 0), imported;
    OK(cuMemExportToShareableHandle(&fd, made, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
    OK(cuMemImportFromShareableHandle(&imported, (void *)(intptr_t)fd,
                                      CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
    OK(close(fd));
    OK(cuMemAddressReserve(&pointer, 3 * GIB, 0, 0, 0));
    OK(cuMemMap(pointer, 3 * GIB, 0, imported, 0));
    EXPECT(used(), 3 * GIB);
    OK(cuMemUnmap(pointer, 3 * GIB));
    OK(cuMemRelease(imported));
    EXPECT(used(), 3 * GIB);
    OK(cuMemRelease(made));
    EXPECT(used(), 0);
}

static void an_array_holds_its_block(void)
{
    CUarray array;
    OK(cuArray3DCreate_v2(&array, &(CUDA_ARRAY3D_DESCRIPTOR){16384, 4096, 0, CU_AD_FORMAT_FLOAT, 4,
                                                             CUDA_ARRAY3D_DEFERRED_MAPPING}));
    EXPECT(used(), 0);
    CUmemAllocationProp tiles = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0},
                                 .allocFlags = {[2] = 1}};
    CUarrayMapInfo map = {
        .resource = array, .memOperationType = CU_MEM_OPERATION_TYPE_MAP, .deviceBitMask = 1};
    OK(cuMemCreate(&map.memHandle, GIB, &tiles, 0));
    OK(cuMemMapArrayAsync(&map, 1, NULL));
    OK(cuMemRelease(map.memHandle));
    EXPECT(used(), GIB);
    OK(cuArrayDestroy(array));
    EXPECT(used(), 0);
}

static void layers_are_not_halved(void)
{
    CUmipmappedArray array;
    CUDA_ARRAY3D_DESCRIPTOR shape = {2, 2, 16, CU_AD_FORMAT_HALF, 2, CUDA_ARRAY3D_LAYERED};
    OK(cuMipmappedArrayCreate(&array, &shape, 99));
    EXPECT(used(), (4 + 1 + 1 + 1 + 1) * 16 * 4);
    OK(cuMipmappedArrayDestroy(array));
}

static void the_end_of_a_context_frees_its_own(void)
{
    for (int end = 0; end < 4; end++) {
        CUcontext context;
        if (end < 2)
            OK(cuCtxCreate_v2(&context, 0, 1));
        else
            OK(cuDevicePrimaryCtxRetain(&context, 1) || cuCtxPushCurrent_v2(context));
        OK(cuMemAlloc_v2(&pointer, GIB));
        OK(cuMemAllocManaged(&pointer, 256 * MIB, 1));
        OK(cuArrayCreate_v2(&(CUarray){0},
                            &(CUDA_ARRAY_DESCRIPTOR){4096, 4096, CU_AD_FORMAT_FLOAT, 4}));
        CUmemGenericAllocationHandle survivor = block(GIB, CU_MEM_LOCATION_TYPE_DEVICE, 1);

        // A reference that is not the last frees nothing.
        if (end == 1)
            OK(cuCtxAttach(&context, 0) || cuCtxDetach(context));
        if (end == 2)
            OK(cuDevicePrimaryCtxRetain(&context, 1) || cuDevicePrimaryCtxRelease_v2(1));
        EXPECT(used_on(1), 2560 * MIB + CONTEXT);
        OK(end == 0   ? cuCtxDestroy_v2(context)
           : end == 1 ? cuCtxDetach(context)
           : end == 2 ? cuDevicePrimaryCtxRelease_v2(1)
                      : cuDevicePrimaryCtxReset_v2(1));
        EXPECT(used_on(1), GIB);
        OK(cuMemRelease(survivor));
    }
    EXPECT(used(), 0);
}

static void contexts_are_refused_like_anything_else(void)
{
    CUcontext context;
    for (int i = 1; i < 4 * GIB / CONTEXT; i++)
        OK(cuCtxCreate_v2(&context, 0, 0));
    REFUSED(cuCtxCreate_v2(&(CUcontext){0}, 0, 0));
    EXPECT(used_on(0), 4 * GIB / CONTEXT * CONTEXT);
    OK(cuCtxDestroy_v2(context));
    EXPECT(used_on(0), (4 * GIB / CONTEXT - 1) * CONTEXT);
    REFUSED(cuCtxSetLimit(CU_LIMIT_MALLOC_HEAP_SIZE, 2 * GIB));
    EXPECT(used_on(0), (4 * GIB / CONTEXT - 1) * CONTEXT);
}

static void a_graph_is_refused_by_its_peak(void)
{
    for (int overlap = 0; overlap < 2; overlap++) {
        CUstream stream;
        CUgraph graph;
        CUgraphExec exec;
        CUdeviceptr pointers[3];
        OK(cuStreamCreate(&stream, 1));
        OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        for (int i = 0; i < 3; i++) {
            OK(cuMemAllocAsync(&pointers[i], 2 * GIB, stream));
            if (!overlap)
                OK(cuMemFreeAsync(pointers[i], stream));
        }
        for (int i = 0; overlap && i < 3; i++)
            OK(cuMemFreeAsync(pointers[i], stream));
        OK(cuStreamEndCapture(stream, &graph));
        OK(cuGraphInstantiateWithFlags(&exec, graph, 0));
        for (int launch = 0; launch < 3; launch++)
            EXPECT(cuGraphLaunch(exec, stream), overlap ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS);
        EXPECT(used(), overlap ? 0 : 2 * GIB);
        OK(cuStreamSynchronize(stream) || cuGraphExecDestroy(exec) || cuGraphDestroy(graph) ||
           cuStreamDestroy_v2(stream));
    }
}

static void *be_refused(void *unused)
{
    CUstream stream;
    size_t free, total;
    OK(cuCtxSetCurrent(primary) || cuStreamCreate(&stream, 1));
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    REFUSED(cuMemCreate(&(CUmemGenericAllocationHandle){0}, 8 * GIB, &properties, 0));
    OK(cuMemGetInfo_v2(&free, &total));
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    EXPECT(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
    OK(cuStreamDestroy_v2(stream));
    return unused;
}

static void a_refusal_spoils_no_capture(void)
{
    CUstream stream;
    CUgraph graph;
    pool_that_keeps();
    OK(cuMemAllocAsync(&pointer, GIB, NULL) || cuMemFreeAsync(pointer, NULL) || cuCtxSynchronize());
    OK(cuStreamCreate(&stream, 1));
    OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    on_a_thread(be_refused);
    OK(cuStreamEndCapture(stream, &graph));
    EXPECT(used(), 0); // so the stub did trim the pool meanwhile
    OK(cuGraphDestroy(graph) || cuStreamDestroy_v2(stream));
}

static void hidden_memory_is_found(void)
{
    CUmodule module;
    CUfunction grow;
    OK(cuModuleLoadData(&module, "any image") || cuModuleGetFunction(&grow, module, "grow"));
    OK(cuMemAllocManaged(&pointer, GIB, 1));
    OK(cuLaunchKernel(grow, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&(uint64_t){2 * GIB}}, NULL));
    for (int tries = 0; used() != 3 * GIB + 2 * MIB && tries < 6000; tries++)
        usleep(10000);
    EXPECT(used(), 3 * GIB + 2 * MIB);
    REFUSED(cuMemAlloc_v2(&pointer, GIB));
    EXPECT(used(), 3 * GIB + 2 * MIB);
    OK(cuDevicePrimaryCtxReset_v2(0));
    EXPECT(used_on(0), 0);
}

static void the_old_queries_show_the_share(void)
{
    unsigned free, total;
    OK(cuMemAlloc_v2(&pointer, GIB) || cuMemGetInfo(&free, &total));
    EXPECT(free, 3 * GIB - CONTEXT);
    EXPECT(total, UINT32_MAX);
}

static void nothing_is_left(void)
{
    EXPECT(used(), 0);
}

static void fork_and_exec(void)
{
    OK(cuMemAlloc_v2(&pointer, GIB));
    pid_t child = fork();
    if (child == 0) { // it must neither credit the parent's memory, nor keep it charged
        EXPECT(cuMemFree_v2(pointer), CUDA_ERROR_NOT_INITIALIZED);
        raise(SIGSTOP);
        _exit(0);
    }
    EXPECT(waitpid(child, NULL, WUNTRACED), child);
    EXPECT(used(), GIB);
    char pid[16];
    snprintf(pid, sizeof pid, "%d", child);
    OK(execl(program, program, "nothing_is_left", pid, NULL));
}

static atomic_int refused_threads;

static void *allocate_too_much(void *unused)
{
    CUdeviceptr address;
    OK(cuCtxSetCurrent(primary));
    refused_threads += cuMemAlloc_v2(&address, 8 * GIB) == CUDA_ERROR_OUT_OF_MEMORY;
    return unused;
}

// A program may exit at its first error. Here a full pipe stalls the thread that writes the
// message.
static void no_thread_fails_before_the_reason_is_written(void)
{
    static char filler[64 << 10];
    int ends[2], original = dup(STDERR_FILENO);
    OK(pipe(ends));
    int capacity = fcntl(ends[1], F_SETPIPE_SZ, sizeof filler);
    EXPECT(write(ends[1], filler, sizeof filler), capacity);
    dup2(ends[1], STDERR_FILENO);

    pthread_t threads[2];
    for (int i = 0; i < 2; i++)
        pthread_create(&threads[i], NULL, allocate_too_much, NULL);
    usleep(100000);
    int refused_early = refused_threads;
    ssize_t drained = read(ends[0], filler, sizeof filler);
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);

    dup2(original, STDERR_FILENO);
    EXPECT(drained, capacity);
    EXPECT(refused_early, 0);
    EXPECT(refused_threads, 2);
}

#define SCENARIO(name) {#name, name}
static const struct {
    const char *name;
    void (*run)(void);
} scenarios[] = {
    SCENARIO(every_free_takes_every_pointer),
    SCENARIO(padding_is_charged_and_comes_back),
    SCENARIO(pools_do_not_drift),
    SCENARIO(a_pool_is_trimmed_before_a_refusal),
    SCENARIO(a_pools_device_pays),
    SCENARIO(blocks_need_no_context),
    SCENARIO(expandable_segments),
    SCENARIO(an_import_is_not_charged_again),
    SCENARIO(an_array_holds_its_block),
    SCENARIO(layers_are_not_halved),
    SCENARIO(the_end_of_a_context_frees_its_own),
    SCENARIO(contexts_are_refused_like_anything_else),
    SCENARIO(a_graph_is_refused_by_its_peak),
    SCENARIO(a_refusal_spoils_no_capture),
    SCENARIO(no_thread_fails_before_the_reason_is_written),
    SCENARIO(hidden_memory_is_found),
    SCENARIO(the_old_queries_show_the_share),
    SCENARIO(nothing_is_left),
    SCENARIO(fork_and_exec),
};

// With no argument it lists the scenarios. A second argument is a stopped child to end afterwards.
int main(int argc, char **argv)
{
    program = argv[0];
    for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++) {
        if (argc == 1) {
            puts(scenarios[i].name);
        } else if (strcmp(argv[1], scenarios[i].name) == 0) {
            OK(nvmlInit_v2());
            start();
            scenarios[i].run();
            puts("passed");
        }
    }
    return argc == 3 ? kill(atoi(argv[2]), SIGKILL) : 0;
}
