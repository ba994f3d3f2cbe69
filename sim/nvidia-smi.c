// The simulated driver's nvidia-smi. It answers one query, and reaches NVML as the real tool does,
// through dlopen and dlsym.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "abi/nvml.h"

#define QUERY "--query-gpu=uuid,memory.total,memory.used"
#define FORMAT "--format=csv,noheader,nounits"

#define CALL(symbol, ...)                                                                          \
    do {                                                                                           \
        __typeof__(symbol) *function = dlsym(nvml, #symbol);                                       \
        nvmlReturn_t result = function ? function(__VA_ARGS__) : NVML_ERROR_FUNCTION_NOT_FOUND;    \
        if (result != NVML_SUCCESS) {                                                              \
            fprintf(stderr, "nvidia-smi: " #symbol " failed with error %d\n", result);             \
            return EXIT_FAILURE;                                                                   \
        }                                                                                          \
    } while (0)

int main(int argc, char **argv)
{
    if (argc != 1 && (argc != 3 || strcmp(argv[1], QUERY) != 0 || strcmp(argv[2], FORMAT) != 0)) {
        fputs("the simulator's nvidia-smi knows only: " QUERY " " FORMAT "\n", stderr);
        return EXIT_FAILURE;
    }
    void *nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW);
    if (!nvml) {
        fprintf(stderr, "nvidia-smi: %s\n", dlerror());
        return EXIT_FAILURE;
    }
    unsigned count;
    CALL(nvmlInit_v2);
    CALL(nvmlDeviceGetCount_v2, &count);
    if (argc == 1)
        puts("uuid, memory.total [MiB], memory.used [MiB] (simulated)");
    for (unsigned i = 0; i < count; i++) {
        nvmlDevice_t device;
        char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
        nvmlMemory_v2_t memory = {.version = nvmlMemory_v2};
        CALL(nvmlDeviceGetHandleByIndex_v2, i, &device);
        CALL(nvmlDeviceGetUUID, device, uuid, sizeof uuid);
        CALL(nvmlDeviceGetMemoryInfo_v2, device, &memory);
        printf("%s, %llu, %llu\n", uuid, memory.total >> 20, memory.used >> 20);
    }
    return EXIT_SUCCESS;
}
