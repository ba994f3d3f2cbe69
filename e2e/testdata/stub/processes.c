// Holds memory, keeps the card busy for a while, and prints what NVML then says of processes.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "../../../include/abi/cuda.h"
#include "../../../include/abi/nvml_processes.h"

int main(int argc, char **argv)
{
    CUcontext context;
    CUmodule module;
    CUfunction spin;
    nvmlDevice_t device;
    uint64_t busy_ns = (uint64_t)atoi(argv[argc - 1]) * 1000000;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
        cuModuleLoadData(&module, "any") || cuModuleGetFunction(&spin, module, "spin") ||
        cuMemAlloc_v2(&(CUdeviceptr){0}, 1 << 30) || nvmlInit_v2() ||
        nvmlDeviceGetHandleByIndex_v2(0, &device))
        return 1;
    if (busy_ns && cuLaunchKernel(spin, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&busy_ns}, NULL))
        return 1;

    for (int c = 0; c != EOF; c = getchar()) {
        nvmlProcessInfo_v1_t old[8];
        nvmlProcessInfo_t list[8];
        nvmlProcessDetail_v1_t entries[8];
        nvmlProcessUtilizationSample_t samples[64];
        nvmlUtilization_t rates;
        nvmlProcessDetailList_t details = {nvmlProcessDetailList_v1, 0, 8, entries};
        unsigned needed = 0, old_count = 8, count = 8, graphics = 8, sample_count = 64,
                 outsiders = 0;
        int sizing = nvmlDeviceGetComputeRunningProcesses_v3(device, &needed, NULL);
        int result = nvmlDeviceGetComputeRunningProcesses(device, &old_count, old) ||
                     nvmlDeviceGetGraphicsRunningProcesses_v3(device, &graphics, list) ||
                     nvmlDeviceGetComputeRunningProcesses_v3(device, &count, list) ||
                     nvmlDeviceGetRunningProcessDetailList(device, &details) ||
                     nvmlDeviceGetUtilizationRates(device, &rates);
        if (nvmlDeviceGetProcessUtilization(device, samples, &sample_count, 0) != NVML_SUCCESS)
            sample_count = 0;
        for (unsigned i = 0; i < sample_count; i++)
            outsiders += samples[i].pid != (unsigned)getpid();
        printf("processes sizing=%d needed=%u counts=%u,%u,%u graphics=%u own_pid=%d "
               "bytes=%llu,%llu,%llu gpu=%u samples=%u outsiders=%u result=%d\n",
               sizing, needed, old_count, count, details.numProcArrayEntries, graphics,
               list[0].pid == (unsigned)getpid(), old[0].usedGpuMemory, list[0].usedGpuMemory,
               entries[0].usedGpuMemory, rates.gpu, sample_count, outsiders, result);
        fflush(stdout);
    }
    return 0;
}
