// Checks the CUDA runtime's own rules. It must pass with NVIDIA's runtime and with ours, locally
// and through a worker. Build it with "nvcc -cudart shared". An argument names a case to leave out.
#include <cuda.h>
#include <cuda_runtime.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <thread>
#include <vector>

static std::atomic<int> failures;

static void expect(long long got, long long wanted, const char *text, int line)
{
    if (got == wanted)
        return;
    fprintf(stderr, "line %d: %s is %lld, not %lld\n", line, text, got, wanted);
    failures++;
}

#define EXPECT(call, wanted) expect((long long)(call), (long long)(wanted), #call, __LINE__)
#define OK(call) EXPECT(call, 0)

// The call must fail with this error, and leave it as the thread's last.
#define FAILS(call, error)                                                                         \
    do {                                                                                           \
        EXPECT(call, error);                                                                       \
        EXPECT(cudaGetLastError(), error);                                                         \
    } while (0)

// The simulator knows these kernels by their names.
extern "C" __global__ void spin(uint64_t nanoseconds)
{
    uint64_t start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - start < nanoseconds);
}

extern "C" __global__ void total(uint32_t *out, uint32_t a, uint32_t b)
{
    *out = a + b;
}

extern "C" __global__ void fault(uint32_t *nowhere)
{
    *nowhere = 1;
}

__device__ uint32_t table[64];

constexpr uint64_t MILLISECOND = 1000000;

#define DRIVER(name) driver_function<decltype(name)>(#name)

template <typename Function> static Function *driver_function(const char *name)
{
    void *function = nullptr;
    OK(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault));
    return (Function *)function;
}

static uint32_t *new_words(size_t count)
{
    uint32_t *words = nullptr;
    OK(cudaMalloc(&words, count * sizeof *words));
    return words;
}

static uint32_t word_at(const uint32_t *address)
{
    uint32_t word = 0;
    OK(cudaMemcpy(&word, address, sizeof word, cudaMemcpyDeviceToHost));
    return word;
}

static cudaStream_t new_stream()
{
    cudaStream_t stream = nullptr;
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

static CUcontext current_context()
{
    CUcontext context = nullptr;
    OK(DRIVER(cuCtxGetCurrent)(&context));
    return context;
}

static int current_device()
{
    int device = -1;
    OK(cudaGetDevice(&device));
    return device;
}

static void check_current_device()
{
    int count = 0;
    OK(cudaGetDeviceCount(&count));
    EXPECT(current_device(), 0);
    EXPECT(current_context(), nullptr);
    FAILS(cudaSetDevice(count), cudaErrorInvalidDevice);
    OK(cudaSetDevice(count - 1));
    EXPECT(current_context() != nullptr, true);
    std::thread([] { EXPECT(current_device(), 0); }).join();

    cudaPointerAttributes attributes;
    OK(cudaPointerGetAttributes(&attributes, new_words(1)));
    EXPECT(attributes.device, count - 1);
    OK(cudaSetDevice(0));
}

static void check_driver_contexts()
{
    CUcontext own, owner = nullptr;
    void *create = nullptr;
    OK(cudaGetDriverEntryPointByVersion("cuCtxCreate", &create, 11000, cudaEnableDefault));
    OK(((CUresult (*)(CUcontext *, unsigned, CUdevice))create)(&own, 0, 0));
    uint32_t *out = new_words(1);
    OK(DRIVER(cuPointerGetAttribute)(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, (CUdeviceptr)out));
    EXPECT(owner, own);
    total<<<1, 1>>>(out, 1, 2);
    EXPECT(word_at(out), 3);
    OK(DRIVER(cuCtxDestroy)(own));
}

static void check_last_error()
{
    void *memory;
    EXPECT(cudaMalloc(&memory, 1ULL << 45), cudaErrorMemoryAllocation);
    OK(cudaDeviceSynchronize());
    std::thread([] { OK(cudaGetLastError()); }).join();
    EXPECT(cudaPeekAtLastError(), cudaErrorMemoryAllocation);
    EXPECT(cudaGetLastError(), cudaErrorMemoryAllocation);
    OK(cudaGetLastError());
    OK(strcmp(cudaGetErrorName(cudaErrorMemoryAllocation), "cudaErrorMemoryAllocation"));
    OK(strcmp(cudaGetErrorString(cudaErrorMemoryAllocation), "out of memory"));
}

static void check_properties()
{
    cudaDeviceProp properties;
    size_t free_bytes, total_bytes;
    int processors, shared_bytes, bus;
    OK(cudaGetDeviceProperties(&properties, 0));
    OK(cudaMemGetInfo(&free_bytes, &total_bytes));
    OK(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, 0));
    OK(cudaDeviceGetAttribute(&shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, 0));
    OK(cudaDeviceGetAttribute(&bus, cudaDevAttrPciBusId, 0));
    EXPECT(properties.totalGlobalMem, total_bytes);
    EXPECT(properties.multiProcessorCount, processors);
    EXPECT(properties.sharedMemPerBlockOptin, shared_bytes);
    EXPECT(properties.pciBusID, bus);
    EXPECT(properties.warpSize, 32);
}

static void check_launches()
{
    uint32_t *out = new_words(1);
    uint32_t a = 5, b = 6;
    void *parameters[] = {&out, &a, &b};
    OK(cudaLaunchCooperativeKernel((void *)total, 1, 1, parameters));
    EXPECT(word_at(out), 11);
    cudaLaunchAttribute priority = {.id = cudaLaunchAttributePriority};
    cudaLaunchConfig_t config = {.gridDim = 1, .blockDim = 1, .attrs = &priority, .numAttrs = 1};
    OK(cudaLaunchKernelEx(&config, total, out, 7U, 8U));
    EXPECT(word_at(out), 15);

    const cudaError_t bad_geometry =
        CUDART_VERSION >= 13000 ? cudaErrorInvalidValue : cudaErrorInvalidConfiguration;
    total<<<0, 1>>>(out, 0, 0);
    EXPECT(cudaGetLastError(), bad_geometry);
    total<<<1, 1025>>>(out, 0, 0);
    EXPECT(cudaGetLastError(), bad_geometry);
    cudaFuncAttributes attributes;
    FAILS(cudaFuncGetAttributes(&attributes, (void *)word_at), cudaErrorInvalidDeviceFunction);

    const int shared_bytes = 60 << 10;
    int blocks = -1;
    OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, total, 32, shared_bytes));
    EXPECT(blocks, 0);
    OK(cudaFuncSetAttribute(total, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
    OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, total, 32, shared_bytes));
    EXPECT(blocks > 0, true);
    OK(cudaFuncGetAttributes(&attributes, total));
    EXPECT(attributes.maxDynamicSharedSizeBytes, shared_bytes);
    total<<<1, 1, shared_bytes>>>(out, 9, 10);
    EXPECT(word_at(out), 19);
}

static void check_symbols()
{
    uint32_t *address = nullptr;
    uint32_t word = 42;
    size_t bytes = 0;
    OK(cudaGetSymbolSize(&bytes, table));
    EXPECT(bytes, sizeof table);
    OK(cudaGetSymbolAddress((void **)&address, table));
    OK(cudaMemcpyToSymbol(table, &word, sizeof word, 8));
    EXPECT(word_at(address + 2), 42);
    total<<<1, 1>>>(address + 63, 20, 1);
    OK(cudaMemcpyFromSymbol(&word, table, sizeof word, 252));
    EXPECT(word, 21);
    FAILS(cudaMemcpyToSymbol(table, &word, sizeof word, 253), cudaErrorInvalidValue);
    FAILS(cudaGetSymbolSize(&bytes, word), cudaErrorInvalidSymbol);
}

static void check_copies()
{
    uint32_t sent[24], back[24] = {0};
    for (uint32_t i = 0; i < 24; i++)
        sent[i] = i;
    uint32_t *first = new_words(24), *second = new_words(24);
    OK(cudaMemcpy(first, sent, sizeof sent, cudaMemcpyDefault));
    OK(cudaMemset(second, 1, sizeof sent));
    OK(cudaMemcpy2D(second, 8, first, 16, 8, 3, cudaMemcpyDeviceToDevice));
    EXPECT(word_at(second + 5), 9);
    EXPECT(word_at(second + 6), 0x01010101);
    cudaMemcpy3DParms volume = {.srcPos = {4, 1, 1},
                                .srcPtr = {first, 16, 16, 3},
                                .dstPtr = {back, 8, 8, 2},
                                .extent = {8, 2, 1},
                                .kind = cudaMemcpyDeviceToHost};
    OK(cudaMemcpy3D(&volume));
    EXPECT(back[3], 22);
    OK(cudaMemcpy(nullptr, nullptr, 0, cudaMemcpyHostToDevice));
    FAILS(cudaMemcpy(first, sent, 4, (cudaMemcpyKind)7), cudaErrorInvalidMemcpyDirection);
    FAILS(cudaMemcpy2D(second, 4, first, 16, 8, 3, cudaMemcpyDefault), cudaErrorInvalidPitchValue);
}

static void check_addresses()
{
    void *empty = &empty, *pinned = nullptr;
    OK(cudaMalloc(&empty, 0));
    EXPECT(empty, nullptr);
    OK(cudaFree(nullptr));
    OK(cudaMallocHost(&pinned, 64));
    uint32_t *words = new_words(2);
    cudaPointerAttributes attributes;
    OK(cudaPointerGetAttributes(&attributes, words + 1));
    EXPECT(attributes.type, cudaMemoryTypeDevice);
    EXPECT(attributes.devicePointer, words + 1);
    EXPECT(attributes.hostPointer, nullptr);
    OK(cudaPointerGetAttributes(&attributes, pinned));
    EXPECT(attributes.type, cudaMemoryTypeHost);
    EXPECT(attributes.hostPointer, pinned);
    OK(cudaPointerGetAttributes(&attributes, &empty));
    EXPECT(attributes.type, cudaMemoryTypeUnregistered);
    EXPECT(attributes.device, cudaInvalidDeviceId);
    EXPECT(attributes.hostPointer, &empty);
    OK(cudaFreeHost(pinned));
}

// The null stream waits for every other thread's use of it, unless each thread has its own.
static void check_default_streams()
{
    cudaEvent_t done;
    OK(cudaEventCreate(&done));
    spin<<<1, 1>>>(500 * MILLISECOND);
    OK(cudaEventRecord(done));
    std::thread([] { OK(cudaStreamSynchronize(0)); }).join();
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
    EXPECT(cudaEventQuery(done), cudaErrorNotReady);
#else
    OK(cudaEventQuery(done));
#endif
    OK(cudaGetLastError());
    OK(cudaDeviceSynchronize());
}

static void increment(void *word)
{
    usleep(20000); // so that work which did not wait would overtake it
    ++*(uint32_t *)word;
}

static void check_host_functions()
{
    uint32_t *words = new_words(2), *pinned = nullptr;
    cudaStream_t stream = new_stream();
    OK(cudaMallocHost(&pinned, 8));
    spin<<<1, 1, 0, stream>>>(20 * MILLISECOND);
    total<<<1, 1, 0, stream>>>(words, 30, 4);
    OK(cudaMemcpyAsync(pinned, words, 4, cudaMemcpyDeviceToHost, stream));
    OK(cudaLaunchHostFunc(stream, increment, pinned));
    OK(cudaMemcpyAsync(words + 1, pinned, 4, cudaMemcpyHostToDevice, stream));
    OK(cudaStreamAddCallback(
        stream,
        [](cudaStream_t, cudaError_t status, void *word) {
            OK(status);
            increment(word);
        },
        pinned, 0));
    OK(cudaStreamSynchronize(stream));
    EXPECT(*pinned, 36);
    EXPECT(word_at(words + 1), 35);
}

// A launch must not wait for its host function.
static void check_host_function_under_lock()
{
    static std::mutex mutex;
    static bool has_run;
    uint32_t *out = new_words(1);
    total<<<1, 1>>>(out, 0, 0);
    {
        std::lock_guard<std::mutex> held(mutex);
        OK(cudaLaunchHostFunc(
            0,
            [](void *) {
                std::lock_guard<std::mutex> taken(mutex);
                has_run = true;
            },
            nullptr));
        total<<<1, 1>>>(out, 1, 1);
    }
    EXPECT(word_at(out), 2);
    EXPECT(has_run, true);
}

static cudaGraph_t capture_totals(cudaStream_t stream, uint32_t *out, uint32_t term, int launches)
{
    cudaGraph_t graph = nullptr;
    cudaStreamCaptureStatus status;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (int i = 0; i < launches; i++)
        total<<<1, 1, 0, stream>>>(out, term, 1);
    OK(cudaStreamIsCapturing(stream, &status));
    EXPECT(status, cudaStreamCaptureStatusActive);
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaStreamIsCapturing(stream, &status));
    EXPECT(status, cudaStreamCaptureStatusNone);
    return graph;
}

static void check_capture()
{
    uint32_t *out = new_words(1);
    cudaStream_t stream = new_stream();
    cudaGraphExec_t exec;
    cudaGraphExecUpdateResultInfo info;
    OK(cudaGraphInstantiate(&exec, capture_totals(stream, out, 10, 1), 0));
    OK(cudaGraphLaunch(exec, 0));
    EXPECT(word_at(out), 11);
    OK(cudaGraphExecUpdate(exec, capture_totals(stream, out, 20, 1), &info));
    OK(cudaGraphLaunch(exec, 0));
    EXPECT(word_at(out), 21);
    FAILS(cudaGraphExecUpdate(exec, capture_totals(stream, out, 30, 2), &info),
          cudaErrorGraphExecUpdateFailure);
    EXPECT(info.result, cudaGraphExecUpdateErrorTopologyChanged);

    cudaGraph_t graph;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    FAILS(cudaStreamSynchronize(stream), cudaErrorStreamCaptureUnsupported);
    FAILS(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureInvalidated);
}

static void check_virtual_memory()
{
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle physical;
    CUdeviceptr base = 0;
    size_t chunk = 0;
    OK(DRIVER(cuMemGetAllocationGranularity)(&chunk, &properties,
                                             CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    OK(DRIVER(cuMemAddressReserve)(&base, 4 * chunk, 0, 0, 0));
    for (size_t i = 0; i < 3; i++) {
        OK(DRIVER(cuMemCreate)(&physical, chunk, &properties, 0));
        OK(DRIVER(cuMemMap)(base + i * chunk, chunk, 0, physical, 0));
        OK(DRIVER(cuMemRelease)(physical));
    }
    OK(DRIVER(cuMemSetAccess)(base, 3 * chunk, &access, 1));
    std::vector<char> sent(2 * chunk), back(2 * chunk);
    for (size_t i = 0; i < sent.size(); i++)
        sent[i] = (char)(i % 251);
    OK(cudaMemcpy((char *)base + 100, sent.data(), sent.size(), cudaMemcpyHostToDevice));
    OK(cudaMemcpy(back.data(), (char *)base + 100, back.size(), cudaMemcpyDeviceToHost));
    EXPECT(sent == back, true);
    FAILS(cudaMemcpy(back.data(), (char *)base + 2 * chunk, back.size(), cudaMemcpyDeviceToHost),
          cudaErrorInvalidValue);
    OK(DRIVER(cuMemUnmap)(base, 3 * chunk));
    OK(DRIVER(cuMemAddressFree)(base, 4 * chunk));
}

static void check_fork()
{
    int status = -1;
    if (fork() == 0)
        _exit(cudaFree(nullptr));
    wait(&status);
    EXPECT(WEXITSTATUS(status), cudaErrorInitializationError);
}

static void check_reset()
{
    size_t before, after, total_bytes;
    new_words(64 << 20);
    OK(cudaMemGetInfo(&before, &total_bytes));
    OK(cudaDeviceReset());
    uint32_t *out = new_words(1);
    total<<<1, 1>>>(out, 2, 2);
    EXPECT(word_at(out), 4);
    OK(cudaMemGetInfo(&after, &total_bytes));
    EXPECT(after > before, true);
}

// This leaves the device unusable, so it comes last.
static void check_sticky_errors()
{
    void *memory;
    fault<<<1, 1>>>((uint32_t *)8);
    FAILS(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
    OK(cudaGetLastError());
    FAILS(cudaMalloc(&memory, 4), cudaErrorIllegalAddress);
    std::thread([] {
        spin<<<1, 1>>>(0);
        EXPECT(cudaGetLastError(), cudaErrorIllegalAddress);
    }).join();
}

int main(int argc, char **argv)
{
#define CASE(name)                                                                                 \
    {                                                                                              \
        #name, check_##name                                                                        \
    }
    const struct {
        const char *name;
        void (*run)();
    } cases[] = {CASE(current_device),
                 CASE(driver_contexts),
                 CASE(last_error),
                 CASE(properties),
                 CASE(launches),
                 CASE(symbols),
                 CASE(copies),
                 CASE(addresses),
                 CASE(default_streams),
                 CASE(host_functions),
                 CASE(host_function_under_lock),
                 CASE(capture),
                 CASE(virtual_memory),
                 CASE(fork),
                 CASE(reset),
                 CASE(sticky_errors)};
    for (const auto &each : cases) {
        if (argc > 1 && strcmp(argv[1], each.name) == 0)
            continue;
        int before = failures;
        each.run();
        printf("case name=%s result=%d\n", each.name, failures - before);
        fflush(stdout);
    }
    return failures > 0;
}
