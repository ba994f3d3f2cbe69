#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "cases.h"

enum { MAX_CASES = 256 };

static struct {
    const char *name, *spec; // no spec for one that runs only as a peer
    void (*run)(void);
} cases[MAX_CASES];
static int case_count;
static CUcontext primary;

void add_case(const char *name, const char *spec, void (*run)(void))
{
    EQUAL(case_count < MAX_CASES, true);
    cases[case_count++] = (__typeof__(*cases)){name, spec, run};
}

void expect(long long got, long long want, const char *what, const char *file, int line)
{
    if (got == want)
        return;
    fprintf(stderr, "%s:%d: %s is %lld, want %lld\n", file, line, what, got, want);
    _exit(1);
}

nvmlDevice_t card(unsigned index)
{
    nvmlDevice_t device;
    OK(nvmlDeviceGetHandleByIndex_v2(index, &device));
    return device;
}

long long used_on(unsigned index)
{
    nvmlMemory_v2_t memory = {.version = nvmlMemory_v2};
    OK(nvmlDeviceGetMemoryInfo_v2(card(index), &memory));
    return (long long)memory.used;
}

long long listed(void)
{
    nvmlProcessInfo_t list[8];
    unsigned count = 8;
    OK(nvmlDeviceGetComputeRunningProcesses_v3(card(0), &count, list));
    while (count--)
        if (list[count].pid == (unsigned)getpid())
            return (long long)list[count].usedGpuMemory;
    return -1;
}

CUfunction kernel(const char *name)
{
    CUmodule module;
    CUfunction function;
    OK(cuModuleLoadData(&module, ""));
    OK(cuModuleGetFunction(&function, module, name));
    return function;
}

CUresult launch(CUfunction function, uint64_t parameter, CUstream stream)
{
    return cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&parameter}, NULL);
}

CUmemAllocationProp on_device(int ordinal)
{
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {CU_MEM_LOCATION_TYPE_DEVICE, ordinal}};
}

static void *run_thread(void *run)
{
    OK(cuCtxSetCurrent(primary));
    return (void *)(uintptr_t)((CUresult (*)(void))run)();
}

CUresult elsewhere(CUresult (*run)(void))
{
    pthread_t thread;
    void *result;
    OK(pthread_create(&thread, NULL, run_thread, run));
    OK(pthread_join(thread, &result));
    return (CUresult)(uintptr_t)result;
}

int start_peer(const char *name, int *pid)
{
    int ends[2];
    OK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends));
    if ((*pid = fork()) == 0) {
        dup2(ends[1], 0);
        _exit(execl("/proc/self/exe", "peer", name, NULL));
    }
    close(ends[1]);
    return ends[0];
}

// Prints the pid of the only process on device 0, from the process list and from the samples.
static int print_pids(void)
{
    nvmlProcessInfo_t process;
    nvmlProcessUtilizationSample_t sample;
    OK(nvmlDeviceGetComputeRunningProcesses_v3(card(0), &(unsigned){1}, &process));
    while (nvmlDeviceGetProcessUtilization(card(0), &sample, &(unsigned){1}, 0) != NVML_SUCCESS)
        usleep(1000);
    printf("%u %u\n", process.pid, sample.pid);
    return fflush(stdout);
}

int main(int argc, char **argv)
{
    for (int i = 0; argc < 2 && i < case_count; i++)
        if (cases[i].spec)
            printf("%s %s\n", cases[i].name, cases[i].spec);
    if (argc < 2)
        return 0;
    OK(nvmlInit_v2());
    if (strcmp(argv[1], "--pids") == 0)
        return print_pids();
    FAILS(NOT_INITIALIZED, cuMemFree_v2(0));
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&primary, 0));
    OK(cuCtxSetCurrent(primary));
    if (strcmp(argv[1], "--spin") == 0) {
        OK(launch(kernel("spin"), HOUR, NULL));
        return print_pids() || getchar() != EOF;
    }
    for (int i = 0; i < case_count; i++) {
        if (strcmp(argv[1], cases[i].name) == 0) {
            alarm(60); // a case that blocks has failed
            cases[i].run();
            return puts("passed") < 0;
        }
    }
    return 1;
}
