// Checks the driver behavior that the stub relies on, and prints "question answer" lines. gpu-check
// runs it without the stub on the simulator and on a real GPU, and compares the two. A question
// that starts with "~" is a measurement, which is shown but not compared.
#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "answers.h"
#include "hooks.h"

#define MIB (1LL << 20)

static CUcontext context;

static long long used(void)
{
    size_t free = 0;
    size_t total = 0;
    cuMemGetInfo_v2(&free, &total);
    return (long long)(total - free);
}

// Returns the memory allocated since `before` in units of 64 MiB, rounded to hide the driver's own
// noise.
static long long chunks_since(long long before)
{
    return (used() - before + 32 * MIB) / (64 * MIB);
}

static void ask_lookups(void)
{
#define ROW(symbol, base_name, since) {#symbol, base_name, since},
    static const struct {
        const char *symbol, *base_name;
        int since;
    } rows[] = {ENTRY_HOOKS(ROW) TIMING_HOOKS(ROW) MEMORY_HOOKS(ROW)};
    void *cuda = dlopen("libcuda.so.1", RTLD_NOW);
    void *function;
    int version;
    int missing = 0;
    int other = 0;
    cuDriverGetVersion(&version);
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
        if (rows[i].since > version)
            continue;
        uint64_t flags =
            strstr(rows[i].symbol, "_pt") ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM : 0;
        function = NULL;
        cuGetProcAddress_v2(rows[i].base_name, &function, rows[i].since, flags, NULL);
        missing += !function;
        other += function && function != dlsym(cuda, rows[i].symbol);
    }
    answer("hooks-not-found-by-version", missing);
    answer("~hooks-found-at-another-address", other);
    answer("unknown-name", cuGetProcAddress_v2("cuNoSuchThing", &function, 12000, 0, NULL));
    answer("version-beyond-the-driver", cuGetProcAddress_v2("cuInit", &function, 99000, 0, NULL));
}

static void ask_contexts(void)
{
    CUcontext second;
    CUdeviceptr pointer;
    long long before = used();
    cuCtxCreate_v2(&second, 0, 0);
    answer("~context-mib", (used() - before) / MIB);
    cuMemAlloc_v2(&pointer, 256 * MIB);
    cuCtxDestroy_v2(second);
    answer("chunks-left-by-a-destroyed-context", chunks_since(before));
}

static void ask_plain(void)
{
    CUdeviceptr pointer;
    size_t pitch = 0;
    long long before = used();
    cuMemAlloc_v2(&pointer, 3 * MIB + 1);
    answer("kib-taken-by-3-mib-and-a-byte", (used() - before) >> 10);
    answer("free-inside-an-allocation", cuMemFree_v2(pointer + 512));
    cuMemFree_v2(pointer);
    answer("allocate-nothing", cuMemAlloc_v2(&pointer, 0));
    answer("allocate-too-much", cuMemAlloc_v2(&pointer, 1ULL << 44));
    cuMemAllocPitch_v2(&pointer, &pitch, 100, 16, 4);
    answer("pitch-of-100-bytes", (long long)pitch);
    answer("async-free-of-plain-memory", cuMemFreeAsync(pointer, NULL));
    cuCtxSynchronize();
}

static long long reserved_mib(CUmemoryPool pool)
{
    uint64_t bytes = 0;
    cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &bytes);
    return (long long)bytes / MIB;
}

static void ask_pools(void)
{
    CUmemoryPool pool;
    CUdeviceptr pointer;
    cuDeviceGetMemPool(&pool, 0);
    cuMemAllocAsync(&pointer, MIB, NULL);
    answer("pool-mib-for-1-mib", reserved_mib(pool));
    cuMemFreeAsync(pointer, NULL);
    answer("pool-mib-after-free", reserved_mib(pool));
    cuStreamSynchronize(NULL);
    answer("pool-mib-after-synchronize", reserved_mib(pool));
}

static void ask_vmm(void)
{
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    CUmemGenericAllocationHandle handle = 0;
    CUmemGenericAllocationHandle again = 0;
    CUdeviceptr pointer = 0;
    long long before = used();
    cuMemCreate(&handle, 256 * MIB, &properties, 0);
    cuMemAddressReserve(&pointer, 256 * MIB, 0, 0, 0);
    cuMemMap(pointer, 256 * MIB, 0, handle, 0);
    cuMemRelease(handle);
    answer("chunks-held-by-a-mapping", chunks_since(before));
    cuMemRetainAllocationHandle(&again, (void *)pointer);
    answer("retain-gives-the-same-handle", handle && again == handle);
    cuMemUnmap(pointer, 256 * MIB);
    answer("chunks-held-by-a-retain", chunks_since(before));
    cuMemRelease(again);
    answer("chunks-held-by-nothing", chunks_since(before));
}

static long long graph_mib(void)
{
    uint64_t bytes = 0;
    cuDeviceGetGraphMemAttribute(0, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &bytes);
    return (long long)bytes / MIB;
}

static void ask_graphs(void)
{
    CUstream stream;
    CUgraph graph = NULL;
    CUgraphExec exec = NULL;
    CUdeviceptr pointer;
    cuStreamCreate(&stream, 1);
    cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    cuMemAllocAsync(&pointer, 256 * MIB, stream);
    cuMemFreeAsync(pointer, stream);
    answer("end-capture", cuStreamEndCapture(stream, &graph));
    cuGraphInstantiateWithFlags(&exec, graph, 0);
    answer("graph-mib-after-instantiate", graph_mib());
    cuGraphUpload(exec, stream);
    answer("graph-mib-after-upload", graph_mib());
    cuStreamSynchronize(stream);
    cuDeviceGraphMemTrim(0);
    answer("graph-mib-after-trim", graph_mib());
    cuGraphExecDestroy(exec);
    cuGraphDestroy(graph);

    cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    answer("allocate-under-capture", cuMemAlloc_v2(&pointer, MIB));
    answer("end-spoiled-capture", cuStreamEndCapture(stream, &graph));
    cuStreamDestroy_v2(stream);
}

// Returns the memory that NVML attributes to this process, or -1 if it does not list this pid.
static long long attributed(void)
{
    nvmlDevice_t device;
    nvmlProcessInfo_t list[256];
    for (unsigned index = 0; nvmlDeviceGetHandleByIndex_v2(index, &device) == NVML_SUCCESS;
         index++) {
        unsigned count = sizeof list / sizeof *list;
        bool listed = nvmlDeviceGetComputeRunningProcesses_v3(device, &count, list) == NVML_SUCCESS;
        for (unsigned i = 0; listed && i < count; i++)
            if (list[i].pid == (unsigned)getpid())
                return (long long)list[i].usedGpuMemory;
    }
    return -1;
}

static void ask_nvml(void)
{
    CUdeviceptr plain;
    CUdeviceptr managed;
    nvmlInit_v2();
    long long before = attributed();
    answer("nvml-lists-this-pid", before >= 0);
    cuMemAlloc_v2(&plain, 256 * MIB);
    answer("nvml-mib-for-256-plain", (attributed() - before) / MIB);
    cuMemFree_v2(plain);
    cuMemAllocManaged(&managed, 256 * MIB, 1);
    cuMemsetD8_v2(managed, 1, 256 * MIB);
    cuCtxSynchronize();
    answer("nvml-chunks-for-256-managed", (attributed() - before + 32 * MIB) / (64 * MIB));
    cuMemFree_v2(managed);
}

int main(void)
{
    ask_second_thread();
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context)) {
        fputs("cuda-conformance: cannot make a context\n", stderr);
        return EXIT_FAILURE;
    }
    ask_lookups();
    ask_contexts();
    ask_plain();
    ask_pools();
    ask_vmm();
    ask_graphs();
    ask_nvml();
    ask_timing();
    ask_ordering();
    return EXIT_SUCCESS;
}
