// Checks the VMM behavior that swapping would rely on. gpu-check compares each `answer` with the
// simulator's.
#include <stdlib.h>
#include <string.h>

#include "../cuda-load/spin.h"
#include "abi/cuda_checkpoint.h"
#include "abi/cuda_green.h"
#include "experiment.h"

enum { CHUNK = 4 * MIB, CHUNKS = 3, SPAN = CHUNKS * CHUNK };

static void map_chunks(CUdeviceptr base)
{
    for (size_t i = 0; i < CHUNKS; i++)
        map_new_chunk(base + i * CHUNK, CHUNK);
}

static void unmap_chunks(CUdeviceptr base)
{
    MUST(cuCtxSynchronize());
    for (size_t i = 0; i < CHUNKS; i++)
        MUST(cuMemUnmap(base + i * CHUNK, CHUNK));
}

// ---- Data that crosses chunks ----

static char expected[SPAN], found[SPAN];

static void compare(const char *operation, CUdeviceptr base)
{
    MUST(cuCtxSynchronize());
    MUST(cuMemcpyDtoH_v2(found, base, SPAN));
    REPORT("crossing operation=%s intact=%d", operation, memcmp(expected, found, SPAN) == 0);
}

// The graph is made before the memory is replaced, as it would be before a swap.
static void replay_on_new_chunks(CUdeviceptr base, CUstream stream)
{
    const uint32_t word = 0x01020304;
    CUfunction total = load_store_kernel();
    CUgraph graph;
    CUgraphExec exec;
    MUST(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    MUST(cuMemsetD8Async(base + CHUNK - 64, 7, 128, stream));
    store(total, base + 2 * CHUNK, word, stream);
    MUST(cuStreamEndCapture(stream, &graph));
    MUST(cuGraphInstantiateWithFlags(&exec, graph, 0));
    MUST(cuGraphLaunch(exec, stream));

    unmap_chunks(base);
    map_chunks(base);
    MUST(cuMemcpyHtoD_v2(base, expected, SPAN));
    MUST(cuCtxSynchronize());
    MUST(cuGraphLaunch(exec, stream));
    memset(expected + CHUNK - 64, 7, 128);
    memcpy(expected + 2 * CHUNK, &word, sizeof word);
    compare("graph-after-remap", base);
}

void chunk_crossing(char **arguments)
{
    (void)arguments;
    open_context();
    CUstream stream = new_stream();
    CUdeviceptr base = reserve_addresses(SPAN);
    map_chunks(base);
    for (size_t i = 0; i < SPAN; i++)
        expected[i] = (char)(i % 251);
    MUST(cuMemcpyHtoD_v2(base, expected, SPAN));
    compare("host-copy", base);

    MUST(cuMemcpyDtoD_v2(base + 2 * CHUNK - 1001, base + CHUNK - 3001, 5000));
    memcpy(expected + 2 * CHUNK - 1001, expected + CHUNK - 3001, 5000);
    compare("device-copy", base);

    MUST(cuMemsetD8_v2(base + CHUNK - 77, 0x11, 200));
    memset(expected + CHUNK - 77, 0x11, 200);
    compare("fill", base);

    MUST(cuMemsetD32Async(base + CHUNK / 2, 0x22222222, 2 * CHUNK / 4, stream));
    memset(expected + CHUNK / 2, 0x22, 2 * CHUNK);
    compare("async-fill", base);

    void *pinned;
    MUST(cuMemHostAlloc(&pinned, SPAN, 0));
    for (size_t i = 0; i < SPAN; i++)
        expected[i] = (char)(i % 241);
    memcpy(pinned, expected, SPAN);
    MUST(cuMemcpyHtoDAsync_v2(base, pinned, SPAN, stream));
    compare("pinned-copy", base);

    replay_on_new_chunks(base, stream);
}

// ---- How other calls treat VMM memory ----

static void ask_ranges(CUdeviceptr base)
{
    CUdeviceptr inside = base + CHUNK + 512;
    CUdeviceptr start = base;
    size_t bytes = 0;
    answer("address-range", cuMemGetAddressRange_v2(&start, &bytes, inside));
    answer("address-range-starts-at-chunk", (long long)(start - base) / CHUNK);
    answer("address-range-chunks", (long long)bytes / CHUNK);

    MUST(cuPointerGetAttribute(&start, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, inside));
    MUST(cuPointerGetAttribute(&bytes, CU_POINTER_ATTRIBUTE_RANGE_SIZE, inside));
    answer("range-attribute-starts-at-chunk", (long long)(start - base) / CHUNK);
    answer("range-attribute-chunks", (long long)bytes / CHUNK);

    CUcontext owner = NULL;
    CUipcMemHandle ipc;
    answer("context-attribute", cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, base));
    answer("has-a-context", owner != NULL);
    answer("ipc-handle", cuIpcGetMemHandle(&ipc, base));
}

static CUresult query_pointer(CUdeviceptr address)
{
    CUdeviceptr on_device;
    return cuPointerGetAttribute(&on_device, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, address);
}

static void ask_replacement(CUdeviceptr base)
{
    MUST(cuMemsetD8_v2(base, 0x5a, SPAN));
    MUST(cuCtxSynchronize());
    answer("pointer-query-when-mapped", query_pointer(base));
    unmap_chunks(base);
    answer("pointer-query-when-unmapped", query_pointer(base));
    map_chunks(base);
    MUST(cuMemcpyDtoH_v2(found, base, SPAN));
    memset(expected, 0, SPAN);
    answer("new-chunks-are-zero", memcmp(expected, found, SPAN) == 0);
    answer("unmap-several-chunks", cuMemUnmap(base, SPAN));
}

// The kernel in flight does not touch the memory, so neither call can make it fault.
static void ask_waiting(void)
{
    CUstream stream = new_stream();
    CUdeviceptr mapped = reserve_addresses(CHUNK);
    CUdeviceptr plain;
    map_new_chunk(mapped, CHUNK);
    MUST(cuMemAlloc_v2(&plain, CHUNK));
    spin(LONG_KERNEL_NS, stream);
    REPORT("under-work call=unmap ns=%lu", TIMED(MUST(cuMemUnmap(mapped, CHUNK))));
    answer("unmap-waits-for-work", cuStreamQuery(stream) == CUDA_SUCCESS);
    MUST(cuStreamSynchronize(stream));
    spin(LONG_KERNEL_NS, stream);
    REPORT("under-work call=free ns=%lu", TIMED(MUST(cuMemFree_v2(plain))));
    answer("free-waits-for-work", cuStreamQuery(stream) == CUDA_SUCCESS);
    MUST(cuStreamSynchronize(stream));
}

static void ask_lifetime(void)
{
    CUcontext second;
    char byte = 0;
    MUST(cuCtxCreate_v2(&second, 0, 0));
    CUdeviceptr address = reserve_addresses(CHUNK);
    map_new_chunk(address, CHUNK);
    MUST(cuMemsetD8_v2(address, 42, CHUNK));
    MUST(cuCtxSynchronize());
    MUST(cuCtxDestroy_v2(second));
    open_context();
    answer("read-after-its-context", cuMemcpyDtoH_v2(&byte, address, 1));
    answer("outlives-its-context", byte == 42);
}

static void ask_registration(void)
{
    void *memory = aligned_alloc(4096, CHUNK);
    MUST(cuMemHostRegister_v2(memory, CHUNK, 0));
    answer("register-twice", cuMemHostRegister_v2(memory, CHUNK, 0));
    MUST(cuMemHostUnregister(memory));
    free(memory);
}

// These are misuses, which come last in case a driver does not recover from one.
static void ask_misuse(void)
{
    CUdeviceptr whole = reserve_addresses(CHUNK);
    CUdeviceptr closed = reserve_addresses(CHUNK);
    map_new_chunk(whole, CHUNK);
    MUST(cuMemMap(closed, CHUNK, 0, create_chunk(CHUNK), 0));
    answer("pointer-query-without-access", query_pointer(closed));
    answer("unmap-half-a-chunk", cuMemUnmap(whole, CHUNK / 2));
    answer("copy-without-access", cuMemcpyDtoH_v2(found, closed, 1));
}

void vmm_questions(char **arguments)
{
    (void)arguments;
    open_context();
    size_t granularity;
    CUmemAllocationProp properties = chunk_properties();
    MUST(cuMemGetAllocationGranularity(&granularity, &properties, 0));
    answer("granularity-kib", (long long)granularity >> 10);
    CUdeviceptr base = reserve_addresses(SPAN);
    map_chunks(base);
    ask_ranges(base);
    ask_replacement(base);
    ask_waiting();
    ask_lifetime();
    ask_registration();
    ask_misuse();
}

// ---- Draining a context ----

// Returns a stream of a new green context, which it makes current.
static CUstream green_stream(void)
{
    _Alignas(16) char resource[1024] = {0}; // larger than any release's CUdevResource
    CUdevResourceDesc descriptor;
    CUgreenCtx green;
    CUcontext context;
    CUstream stream;
    MUST(OPTIONAL(cuDeviceGetDevResource)(0, (void *)resource, CU_DEV_RESOURCE_TYPE_SM));
    MUST(OPTIONAL(cuDevResourceGenerateDesc)(&descriptor, (void *)resource, 1));
    MUST(OPTIONAL(cuGreenCtxCreate)(&green, descriptor, 0, CU_GREEN_CTX_DEFAULT_STREAM));
    MUST(OPTIONAL(cuGreenCtxStreamCreate)(&stream, green, CU_STREAM_NON_BLOCKING, 0));
    MUST(OPTIONAL(cuCtxFromGreenCtx)(&context, green));
    MUST(cuCtxSetCurrent(context));
    return stream;
}

static void ask_green_work(CUcontext primary, CUevent event)
{
    CUstream stream = green_stream();
    MUST(cuLaunchKernel(load_kernel(spin_ptx, "spin"), 1, 1, 1, 1, 1, 1, 0, stream,
                        (void *[]){&(uint64_t){LONG_KERNEL_NS}}, NULL));
    MUST(cuCtxSetCurrent(primary));
    MUST(OPTIONAL(cuCtxRecordEvent)(primary, event));
    MUST(cuEventSynchronize(event));
    answer("green-stream-after-the-event", cuStreamQuery(stream));
}

void drain_questions(char **arguments)
{
    (void)arguments;
    __typeof__(cuCtxRecordEvent) *record_context = OPTIONAL(cuCtxRecordEvent);
    CUcontext context = open_context();
    CUstream first = new_stream();
    CUstream second = new_stream();
    CUevent event;
    MUST(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    spin(LONG_KERNEL_NS, first);
    spin(1000, second);
    REPORT("record ns=%lu", TIMED(MUST(record_context(context, event))));
    answer("query-with-work-in-flight", cuEventQuery(event));
    spin(1000, NULL);
    MUST(cuStreamSynchronize(NULL));
    answer("query-after-later-work", cuEventQuery(event));
    MUST(cuEventSynchronize(event));
    answer("first-stream-after-the-event", cuStreamQuery(first));
    answer("second-stream-after-the-event", cuStreamQuery(second));

    // The thread that drains would be in the relaxed mode.
    CUgraph graph;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    MUST(cuThreadExchangeStreamCaptureMode(&mode));
    MUST(cuStreamBeginCapture_v2(first, CU_STREAM_CAPTURE_MODE_RELAXED));
    answer("record-during-a-capture", record_context(context, event));
    answer("end-that-capture", cuStreamEndCapture(first, &graph));
    ask_green_work(context, event);
}

// ---- An unmap under queued work ----

// On a real GPU the kernel may fault. That ends this process's context, and touches no other.
void fault_question(char **arguments)
{
    (void)arguments;
    open_context();
    CUstream stream = new_stream();
    CUfunction total = load_store_kernel();
    CUdeviceptr address = reserve_addresses(CHUNK);
    CUdeviceptr later;
    map_new_chunk(address, CHUNK);
    store(total, address, 1, stream);
    spin(LONG_KERNEL_NS, stream);
    store(total, address, 2, stream);
    answer("unmap-under-queued-work", cuMemUnmap(address, CHUNK));
    answer("synchronize-after-that", cuStreamSynchronize(stream));
    answer("allocate-after-that", cuMemAlloc_v2(&later, CHUNK));
}
