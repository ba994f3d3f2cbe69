// What holds only on a remote GPU. The first argument names a case.
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../../include/abi/cuda_frameworks.h"
#include "../../../include/abi/cuda_queries.h"
#include "../../../include/abi/nvml_processes.h"
#include "../../../tools/cuda-exercise/exercise.h"

#define HOUR (&(uint64_t){3600000000000})

static CUcontext context;

static void say(const char *line)
{
    puts(line);
    fflush(stdout);
}

static pthread_t start(void *(*run)(void *), void *argument)
{
    pthread_t thread;
    OK(pthread_create(&thread, NULL, run, argument));
    return thread;
}

static void *launch_badly(void *spin)
{
    OK(cuCtxSetCurrent(context));
    OK(cuLaunchKernel(spin, 1, 1, 1, 5000, 1, 1, 0, NULL, (void *[]){&(uint64_t){0}}, NULL));
    return NULL;
}

static void case_errors(void)
{
    CUfunction spin = load_kernel("spin");
    launch_badly(spin);
    OK(cuMemGetInfo_v2(NULL, &(size_t){0}));
    EXPECT(cuStreamSynchronize(NULL), CUDA_ERROR_INVALID_VALUE);
    OK(cuStreamSynchronize(NULL));

    pthread_join(start(launch_badly, spin), NULL);
    EXPECT(cuCtxSynchronize(), CUDA_ERROR_INVALID_VALUE);
    OK(cuCtxSynchronize());

    // A copy that fails leaves the host's bytes alone.
    CUdeviceptr memory = new_memory(8);
    char *pinned = strcpy(new_pinned(64), "untouched");
    OK(cuMemcpyDtoHAsync_v2(pinned, memory, 64, NULL));
    EXPECT(cuCtxSynchronize(), CUDA_ERROR_INVALID_VALUE);
    EXPECT(cuMemcpyDtoH_v2(pinned, memory, 64), CUDA_ERROR_INVALID_VALUE);
    EXPECT(cuMemcpyHtoD_v2(memory, pinned, 64), CUDA_ERROR_INVALID_VALUE);
    SAME_BYTES(pinned, "untouched", 10);

    CUgraph graph;
    CUstream stream = new_stream();
    OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuMemcpyHtoDAsync_v2(memory, "pageable", 8, stream));
    EXPECT(cuStreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    EXPECT((uintptr_t)graph, 0);
}

static void case_handles(void)
{
    CUstream stream = new_stream();
    EXPECT(cuStreamQuery((CUstream)&stream), CUDA_ERROR_INVALID_HANDLE);
    EXPECT(cuEventQuery((CUevent)stream), CUDA_ERROR_INVALID_HANDLE);
    OK(cuStreamDestroy_v2(stream));
    new_stream(); // which takes the same place, in the driver and in the table
    EXPECT(cuStreamQuery(stream), CUDA_ERROR_INVALID_HANDLE);

    // What a context held goes with it, and what is on its way arrives first.
    static char registered[4];
    CUcontext own, current;
    OK(cuCtxCreate_v2(&own, 0, 0));
    CUfunction spin = load_kernel("spin");
    CUdeviceptr memory = new_memory(4);
    OK(cuMemHostRegister_v2(registered, 4, 0) || cuMemcpyHtoD_v2(memory, "abc", 4));
    OK(cuMemcpyDtoHAsync_v2(registered, memory, 4, NULL));
    OK(cuCtxGetCurrent(&current) || current != own || cuCtxDestroy_v2(own));
    SAME_BYTES(registered, "abc", 4);
    OK(cuCtxGetCurrent(&current) || current != context);
    EXPECT(cuFuncGetAttribute(&(int){0}, 0, spin), CUDA_ERROR_INVALID_HANDLE);
    EXPECT(cuCtxSetCurrent(own), CUDA_ERROR_INVALID_CONTEXT);
    OK(cuMemHostRegister_v2(registered, 4, 0));

    // A graph must not reach memory that the worker has given back.
    CUgraph graph;
    CUgraphExec exec;
    void *pinned = new_pinned(4);
    memory = new_memory(4);
    OK(cuStreamBeginCapture_v2(stream = new_stream(), CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuMemcpyDtoHAsync_v2(pinned, memory, 4, stream) || cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithFlags(&exec, graph, 0) || cuMemFreeHost(pinned));
    OK(cuGraphLaunch(exec, stream));
    EXPECT(cuStreamSynchronize(stream), CUDA_ERROR_INVALID_HANDLE);
}

// The worker lets a client hold 64 MiB.
static void case_refusals(void)
{
    int has;
    void *memory = new_pinned(40 << 20), *more;
    EXPECT(cuMemAllocHost_v2(&more, 40 << 20), CUDA_ERROR_OUT_OF_MEMORY);
    OK(cuMemFreeHost(memory) || cuMemAllocHost_v2(&more, 40 << 20));
    for (int twice = 0; twice < 2; twice++)
        EXPECT(cuMemAllocManaged(&(CUdeviceptr){0}, 1, 1), CUDA_ERROR_NOT_SUPPORTED);
    OK(cuDeviceGetAttribute(&has, (int)CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY, 0) || has);
    EXPECT(cuMemAlloc_v2(NULL, 1), CUDA_ERROR_INVALID_VALUE);

    CUlinkState link;
    char cubin[64] = "\177ELF\2";
    OK(cuLinkCreate_v2(0, NULL, NULL, &link));
    EXPECT(cuLinkAddData_v2(link, 0, cubin, sizeof cubin, NULL, 0, NULL, NULL),
           CUDA_ERROR_INVALID_IMAGE);
    OK(cuLinkDestroy(link));
}

static atomic_bool backed_up;

// It ends up with a full queue, and waits for room for an hour.
static void *fill_queue(void *spin)
{
    OK(cuCtxSetCurrent(context));
    CUstream stream = new_stream();
    for (int i = 0; i < 3000; i++)
        OK(launch_one(spin, stream, (void *[]){HOUR}));
    backed_up = true;
    cuStreamSynchronize(stream);
    return NULL;
}

static void case_independence(void)
{
    CUstream stream = new_stream();
    CUdeviceptr memory = new_memory(4);
    uint32_t word = 0;
    start(fill_queue, load_kernel("spin"));
    while (!backed_up)
        usleep(1000);
    new_memory(1);
    OK(cuMemcpyHtoDAsync_v2(memory, &(uint32_t){7}, 4, stream));
    OK(cuMemcpyDtoHAsync_v2(&word, memory, 4, stream) || cuStreamSynchronize(stream));
    EXPECT(word, 7);
    _exit(EXIT_SUCCESS);
}

static void case_fork(void)
{
    CUdeviceptr memory = new_memory(4);
    OK(cuMemsetD32Async(memory, 7, 1, NULL));
    if (fork() == 0) {
        EXPECT(cuMemsetD32_v2(memory, 8, 1), CUDA_ERROR_NOT_INITIALIZED);
        open_context();
        OK(cuMemsetD32_v2(new_memory(4), 9, 1));
        _exit(EXIT_SUCCESS);
    }
    int status;
    OK(wait(&status) < 0 || status);
    EXPECT(word_at(memory), 7);
}

static void ignore(int number)
{
    (void)number;
}

// As under a profiler.
static void case_signals(void)
{
    static char sent[8 << 20], back[sizeof sent];
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
    CUdeviceptr memory = new_memory(sizeof sent);
    OK(cuMemcpyHtoD_v2(memory, scramble(sent, sizeof sent), sizeof sent));
    OK(launch_one(load_kernel("spin"), NULL, (void *[]){&(uint64_t){20000000}}));
    OK(cuMemcpyDtoH_v2(back, memory, sizeof sent));
    SAME_BYTES(back, sent, sizeof sent);
}

static void case_nvml(void)
{
    nvmlDevice_t device;
    nvmlProcessInfo_t processes[2];
    unsigned count = 0;
    char name[64];
    OK(nvmlInit_v2() || nvmlDeviceGetHandleByIndex_v2(0, &device));
    EXPECT(nvmlDeviceGetComputeRunningProcesses_v3(device, &count, NULL),
           NVML_ERROR_INSUFFICIENT_SIZE);
    OK(nvmlDeviceGetComputeRunningProcesses_v3(device, &count, processes));
    EXPECT(count == 1 && processes[0].usedGpuMemory, true);
    EXPECT(nvmlDeviceGetName(device, name, 2), NVML_ERROR_INSUFFICIENT_SIZE);
    OK(nvmlDeviceGetName(device, name, sizeof name) || !strstr(name, "H100"));
    EXPECT(nvmlDeviceGetName((nvmlDevice_t)name, name, 64), NVML_ERROR_INVALID_ARGUMENT);
    EXPECT(nvmlDeviceGetMemoryInfo_v2(device, &(nvmlMemory_v2_t){0}),
           NVML_ERROR_ARGUMENT_VERSION_MISMATCH);
    OK(nvmlShutdown());
    EXPECT(nvmlDeviceGetName(device, name, sizeof name), NVML_ERROR_UNINITIALIZED);
}

// The test stops the worker's process in between, so nothing after that can be waiting for it.
static void case_one_way(void)
{
    CUfunction spin = load_kernel("spin");
    CUstream stream = new_stream();
    CUdeviceptr memory = new_memory(64);
    CUevent event;
    void *pinned = new_pinned(64);
    OK(cuEventCreate(&event, 0));
    for (int round = 0; round < 2; round++) {
        OK(launch_one(spin, stream, (void *[]){&(uint64_t){0}}));
        OK(cuMemcpyHtoDAsync_v2(memory, "pageable", 8, stream));
        OK(cuMemcpyHtoDAsync_v2(memory + 8, pinned, 8, stream));
        OK(cuMemsetD8Async(memory + 16, 1, 8, stream));
        OK(cuMemcpyDtoHAsync_v2(pinned, memory, 24, stream));
        OK(cuEventRecord(event, stream) || cuStreamWaitEvent(NULL, event, 0));
        OK(cuDeviceGetAttribute(&(int){0}, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0));
        OK(cuCtxGetCurrent(&context) || cuCtxSetCurrent(context) || cuCtxGetDevice(&(int){0}));
        if (round == 1)
            say("issued");
        OK(cuStreamSynchronize(stream));
        SAME_BYTES(pinned, "pageable", 8);
        say("arrived");
        getchar();
    }
}

static void *flood(void *unused)
{
    static char data[1 << 20];
    OK(cuCtxSetCurrent(context));
    CUdeviceptr memory = new_memory(sizeof data);
    CUstream stream = new_stream();
    CUresult result;
    say("waiting");
    while (!(result = cuMemcpyHtoDAsync_v2(memory, data, sizeof data, stream)))
        usleep(1000);
    EXPECT(result, CUDA_ERROR_DEVICE_UNAVAILABLE);
    return unused;
}

// One thread waits for a reply and one keeps writing, until the test takes the worker away.
static void case_lost(void)
{
    const char *name;
    CUstream stream = new_stream();
    OK(launch_one(load_kernel("spin"), stream, (void *[]){HOUR}));
    pthread_t writer = start(flood, NULL);
    EXPECT(cuStreamSynchronize(stream), CUDA_ERROR_DEVICE_UNAVAILABLE);
    pthread_join(writer, NULL);
    EXPECT(cuInit(0), CUDA_ERROR_DEVICE_UNAVAILABLE);
    OK(cuGetErrorName(CUDA_ERROR_DEVICE_UNAVAILABLE, &name));
    say(name);
}

// Nothing follows the launch to push it out. The simulator's "grow" takes memory.
static void case_unprompted(void)
{
    CUfunction grow = load_kernel("grow");
    for (int i = 0; i < 2; i++) {
        OK(launch_one(grow, NULL, (void *[]){&(uint64_t){1 << 30}}));
        getchar();
    }
}

static void *allocate(void *unused)
{
    OK(cuCtxSetCurrent(context));
    new_memory(1);
    return unused;
}

// A thread that starts late makes a connection of its own.
static void case_late_thread(void)
{
    say("connected");
    getchar();
    pthread_join(start(allocate, NULL), NULL);
    allocate(NULL);
    say("served");
}

// Half a second of the card's time, from launches and from a graph.
static void case_busy(void)
{
    CUfunction spin = load_kernel("spin");
    CUstream stream = new_stream();
    void *parameters[] = {&(uint64_t){1000000}};
    CUgraph graph;
    CUgraphExec exec;
    OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(launch_one(spin, stream, parameters) || cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithFlags(&exec, graph, 0));
    for (int i = 0; i < 250; i++)
        OK(launch_one(spin, stream, parameters) || cuGraphLaunch(exec, stream));
    OK(cuStreamSynchronize(stream));
}

// Loads an image of 1 MiB whose one variable has a size that depends on $IMAGE, near its end.
static void case_image(void)
{
    static char ptx[1 << 20];
    CUlibrary library;
    size_t bytes;
    int letter = *getenv("IMAGE");
    memset(ptx, ' ', sizeof ptx - 1);
    sprintf(ptx + sizeof ptx - 40, "%-30s%7d];", ".global .align 4 .b8 mark[", letter);
    OK(cuLibraryLoadData(&library, ptx, NULL, NULL, 0, NULL, NULL, 0));
    OK(cuLibraryGetGlobal(NULL, &bytes, library, "mark"));
    EXPECT((int)bytes, letter);
}

int main(int argc, char **argv)
{
#define CASE(name)                                                                                 \
    {                                                                                              \
        #name, case_##name                                                                         \
    }
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {CASE(errors), CASE(handles),    CASE(refusals), CASE(independence),
                 CASE(fork),   CASE(signals),    CASE(nvml),     CASE(one_way),
                 CASE(lost),   CASE(unprompted), CASE(busy),     CASE(late_thread),
                 CASE(image)};
    context = open_context();
    for (size_t i = 0; argc == 2 && i < sizeof cases / sizeof *cases; i++) {
        if (strcmp(cases[i].name, argv[1]) == 0) {
            cases[i].run();
            return EXIT_SUCCESS;
        }
    }
    return EXIT_FAILURE;
}
