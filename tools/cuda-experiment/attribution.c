// Measures which process or thread NVML attributes memory to.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "abi/nvml_processes.h"
#include "experiment.h"

enum { MAX_PROCESSES = 1024, SHARED_BYTES = 256 * MIB };

long long listed_memory(int pid)
{
    static nvmlProcessInfo_t list[MAX_PROCESSES];
    nvmlReturn_t result = nvmlInit_v2();
    if (result != NVML_SUCCESS)
        fail("nvmlInit: %s", nvmlErrorString(result));
    nvmlDevice_t gpu;
    for (unsigned index = 0; nvmlDeviceGetHandleByIndex_v2(index, &gpu) == NVML_SUCCESS; index++) {
        unsigned count = MAX_PROCESSES;
        if (nvmlDeviceGetComputeRunningProcesses_v3(gpu, &count, list) != NVML_SUCCESS)
            continue;
        for (unsigned i = 0; i < count; i++)
            if (list[i].pid == (unsigned)pid)
                return (long long)list[i].usedGpuMemory;
    }
    return -1;
}

// ---- CUDA started on a second thread ----

static pthread_barrier_t rendezvous;
static int cuda_thread;

static void *start_cuda(void *unused)
{
    CUdeviceptr memory;
    cuda_thread = gettid();
    open_context();
    MUST(cuMemAlloc_v2(&memory, SHARED_BYTES));
    pthread_barrier_wait(&rendezvous);
    pthread_barrier_wait(&rendezvous);
    return unused;
}

static void report_ids(const char *thread)
{
    REPORT("listed thread=%s under_pid=%lld under_tid=%lld", thread, listed_memory(getpid()),
           listed_memory(cuda_thread));
}

void thread_id(char **arguments)
{
    (void)arguments;
    pthread_t thread;
    pthread_barrier_init(&rendezvous, NULL, 2);
    if (pthread_create(&thread, NULL, start_cuda, NULL) != 0)
        fail("cannot start a thread");
    pthread_barrier_wait(&rendezvous);
    report_ids("running");
    pthread_barrier_wait(&rendezvous);
    pthread_join(thread, NULL);
    report_ids("exited");
}

// ---- Memory that one process exports and another imports ----

static void import(int socket, size_t by_ipc)
{
    CUipcMemHandle ipc;
    CUdeviceptr address;
    open_context();
    send_number(socket, 0);
    int descriptor = receive_message(socket, &ipc, sizeof ipc);
    if (by_ipc) {
        MUST(cuIpcOpenMemHandle_v2(&address, ipc, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    } else {
        CUmemGenericAllocationHandle chunk;
        MUST(cuMemImportFromShareableHandle(&chunk, (void *)(intptr_t)descriptor,
                                            CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
        address = reserve_addresses(SHARED_BYTES);
        MUST(cuMemMap(address, SHARED_BYTES, 0, chunk, 0));
        MUST(allow_access(address, SHARED_BYTES));
    }
    uint32_t word;
    MUST(cuMemcpyDtoH_v2(&word, address, sizeof word));
    send_number(socket, word);
    receive_number(socket);
}

// Returns a file descriptor for VMM memory, or else fills in `ipc` and returns -1.
static int export(bool by_ipc, CUdeviceptr *address, CUipcMemHandle *ipc)
{
    int descriptor = -1;
    if (by_ipc) {
        MUST(cuMemAlloc_v2(address, SHARED_BYTES));
        MUST(cuIpcGetMemHandle(ipc, *address));
        return descriptor;
    }
    CUmemGenericAllocationHandle chunk;
    CUmemAllocationProp properties = chunk_properties();
    properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    MUST(cuMemCreate(&chunk, SHARED_BYTES, &properties, 0));
    *address = reserve_addresses(SHARED_BYTES);
    MUST(cuMemMap(*address, SHARED_BYTES, 0, chunk, 0));
    MUST(allow_access(*address, SHARED_BYTES));
    MUST(cuMemExportToShareableHandle(&descriptor, chunk, properties.requestedHandleTypes, 0));
    return descriptor;
}

static void report_both(const char *after, int importer)
{
    size_t free = free_memory();
    REPORT("memory after=%s free=%zu exporter=%lld importer=%lld", after, free,
           listed_memory(getpid()), listed_memory(importer));
}

void imported_memory(char **arguments)
{
    const uint32_t mark = 0x600dcafe;
    bool by_ipc = strcmp(arguments[0], "ipc") == 0;
    if (!by_ipc && strcmp(arguments[0], "vmm") != 0)
        fail("memory is shared by vmm or ipc, and not by \"%s\"", arguments[0]);
    int importer;
    int socket = start_peer(import, by_ipc, &importer);
    open_context();
    receive_number(socket);
    report_both("start", importer);

    CUdeviceptr address;
    CUipcMemHandle ipc = {0};
    int descriptor = export(by_ipc, &address, &ipc);
    MUST(cuMemcpyHtoD_v2(address, &mark, sizeof mark));
    MUST(cuCtxSynchronize());
    report_both("export", importer);

    send_message(socket, &ipc, sizeof ipc, descriptor);
    if (receive_number(socket) != mark)
        fail("the importer did not read what the exporter wrote");
    report_both("import", importer);
    send_number(socket, 0);
    MUST_SYS(waitpid(importer, NULL, 0));
}
