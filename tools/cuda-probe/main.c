// An ordinary CUDA program, which knows nothing of prorata. The tests, the demo and gpu-check use
// it to see what a tenant sees. It prints one line of key=value pairs for each step.
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "routes.h"

static const char usage[] =
    "usage: cuda-probe STEP...     or, to read steps from standard input: cuda-probe -\n"
    "  route=NAME    find functions by link, dlsym, dlsym-unversioned, getproc or getproc-v1\n"
    "  devices       list CUDA's devices\n"
    "  use=N         work on device N (at first, 0)\n"
    "  info          show total and free memory\n"
    "  take=SIZE     allocate: bytes, 512MiB, 4GiB, or 50% of the total\n"
    "  free          free the newest allocation\n"
    "  churn=SIZE    allocate up to SIZE at a time and free at random, from four threads\n"
    "  work          run a kernel, and copy data to the device and back\n"
    "  nvml=N|UUID   show what NVML says of a device\n"
    "  wait          do nothing until killed\n";

enum { MAX_HELD = 4096, CHURN_THREADS = 4, CHURN_HELD = 512, CHURN_ROUNDS = 20000 };

static struct driver driver;
static CUcontext context;
static CUdevice device;
static CUdeviceptr held[MAX_HELD];
static int held_count;

#define TRY(call)                                                                                  \
    do {                                                                                           \
        int result_ = (int)(call);                                                                 \
        if (result_ != 0)                                                                          \
            return result_;                                                                        \
    } while (0)

// Each step prints its pairs and returns the error code of CUDA or NVML, which is zero for success.

static int step_route(const char *name)
{
    return find_functions(name, &driver) ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

static int step_devices(const char *unused)
{
    (void)unused;
    int count;
    TRY(driver.cuInit(0));
    TRY(cuDeviceGetCount(&count));
    printf(" count=%d uuids=", count);
    for (int ordinal = 0; ordinal < count; ordinal++) {
        CUuuid uuid;
        TRY(cuDeviceGetUuid_v2(&uuid, ordinal));
        fputs(ordinal ? "," : "", stdout);
        for (int i = 0; i < 16; i++)
            printf("%s%02x", i >= 4 && i <= 10 && i % 2 == 0 ? "-" : "",
                   (unsigned char)uuid.bytes[i]);
    }
    return 0;
}

static int step_use(const char *ordinal)
{
    TRY(driver.cuInit(0));
    TRY(cuDeviceGet(&device, atoi(ordinal)));
    TRY(cuDevicePrimaryCtxRetain(&context, device));
    return (int)cuCtxSetCurrent(context);
}

static int need_context(void)
{
    return context ? 0 : step_use("0");
}

static int step_info(const char *unused)
{
    (void)unused;
    size_t free, total, device_total;
    TRY(need_context());
    TRY(driver.cuMemGetInfo_v2(&free, &total));
    TRY(driver.cuDeviceTotalMem_v2(&device_total, device));
    printf(" total=%zu free=%zu device_total=%zu", total, free, device_total);
    return 0;
}

static int parse_size(const char *text, size_t *bytes)
{
    char *unit;
    *bytes = strtoull(text, &unit, 10);
    TRY(need_context());
    if (strcmp(unit, "%") == 0) {
        size_t total;
        TRY(driver.cuDeviceTotalMem_v2(&total, device));
        *bytes = total * *bytes / 100;
    } else if (strcmp(unit, "MiB") == 0 || strcmp(unit, "GiB") == 0) {
        *bytes <<= *unit == 'M' ? 20 : 30;
    } else if (*unit) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    return 0;
}

static int step_take(const char *size)
{
    size_t bytes;
    TRY(parse_size(size, &bytes));
    printf(" bytes=%zu", bytes);
    TRY(held_count < MAX_HELD ? driver.cuMemAlloc_v2(&held[held_count], bytes)
                              : CUDA_ERROR_INVALID_VALUE);
    held_count++;
    return 0;
}

static int step_free(const char *unused)
{
    (void)unused;
    return held_count ? (int)driver.cuMemFree_v2(held[--held_count]) : CUDA_ERROR_INVALID_VALUE;
}

static struct {
    size_t largest;
    atomic_size_t live, peak, given, refused;
    atomic_int error;
} churn;

static void churn_allocate(CUdeviceptr *pointer, size_t *bytes, size_t wanted)
{
    CUresult result = driver.cuMemAlloc_v2(pointer, wanted);
    if (result == CUDA_SUCCESS) {
        size_t live = churn.live += *bytes = wanted, peak = churn.peak;
        while (live > peak && !atomic_compare_exchange_weak(&churn.peak, &peak, live))
            continue;
        churn.given++;
    } else if (result == CUDA_ERROR_OUT_OF_MEMORY) {
        churn.refused++;
    } else {
        churn.error = (int)result;
    }
}

static void churn_free(CUdeviceptr pointer, size_t *bytes)
{
    churn.live -= *bytes;
    CUresult result = *bytes ? driver.cuMemFree_v2(pointer) : CUDA_SUCCESS;
    if (result != CUDA_SUCCESS)
        churn.error = (int)result;
    *bytes = 0;
}

static void *churn_thread(void *number)
{
    CUdeviceptr pointers[CHURN_HELD] = {0};
    size_t sizes[CHURN_HELD] = {0};
    unsigned seed = (unsigned)(uintptr_t)number;
    cuCtxSetCurrent(context);
    for (int round = 0; round < CHURN_ROUNDS; round++) {
        int i = rand_r(&seed) % CHURN_HELD;
        if (sizes[i])
            churn_free(pointers[i], &sizes[i]);
        else
            churn_allocate(&pointers[i], &sizes[i], 1 + (size_t)rand_r(&seed) % churn.largest);
    }
    for (int i = 0; i < CHURN_HELD; i++)
        churn_free(pointers[i], &sizes[i]);
    return NULL;
}

static int step_churn(const char *size)
{
    pthread_t threads[CHURN_THREADS];
    TRY(parse_size(size, &churn.largest));
    TRY(churn.largest ? 0 : CUDA_ERROR_INVALID_VALUE);
    for (uintptr_t i = 0; i < CHURN_THREADS; i++)
        TRY(pthread_create(&threads[i], NULL, churn_thread, (void *)(i + 1)));
    for (int i = 0; i < CHURN_THREADS; i++)
        pthread_join(threads[i], NULL);
    printf(" given=%zu refused=%zu peak=%zu", churn.given, churn.refused, churn.peak);
    return churn.error;
}

// spin(nanoseconds) reads the GPU's clock until that time has passed.
static const char spin_ptx[] = ".version 6.0\n.target sm_60\n.address_size 64\n"
                               ".visible .entry spin(.param .u64 duration)\n{\n"
                               "  .reg .u64 %end, %now;\n  .reg .pred %early;\n"
                               "  ld.param.u64 %end, [duration];\n"
                               "  mov.u64 %now, %globaltimer;\n  add.u64 %end, %end, %now;\n"
                               "again:\n  mov.u64 %now, %globaltimer;\n"
                               "  setp.lt.u64 %early, %now, %end;\n  @%early bra again;\n"
                               "  ret;\n}\n";

static int step_work(const char *unused)
{
    (void)unused;
    CUmodule module;
    CUfunction spin;
    CUdeviceptr buffer;
    uint64_t duration = 1000000;
    char text[] = "to the device and back";
    TRY(need_context());
    TRY(cuModuleLoadData(&module, spin_ptx));
    TRY(cuModuleGetFunction(&spin, module, "spin"));
    TRY(driver.cuMemAlloc_v2(&buffer, sizeof text));
    TRY(cuMemcpyHtoD_v2(buffer, text, sizeof text));
    TRY(cuLaunchKernel(spin, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&duration}, NULL));
    TRY(cuMemsetD8_v2(buffer, 'T', 1));
    TRY(cuMemcpyDtoH_v2(text, buffer, sizeof text));
    printf(" intact=%d", strcmp(text, "To the device and back") == 0);
    TRY(driver.cuMemFree_v2(buffer));
    return (int)cuModuleUnload(module);
}

static int step_nvml(const char *which)
{
    nvmlDevice_t handle;
    unsigned count, index;
    char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
    nvmlMemory_t first;
    nvmlMemory_v2_t second = {.version = nvmlMemory_v2};
    TRY(nvmlInit_v2());
    TRY(driver.nvmlDeviceGetCount_v2(&count));
    printf(" count=%u", count);
    TRY(strchr(which, '-') ? driver.nvmlDeviceGetHandleByUUID(which, &handle)
                           : driver.nvmlDeviceGetHandleByIndex_v2((unsigned)atoi(which), &handle));
    TRY(nvmlDeviceGetUUID(handle, uuid, sizeof uuid));
    TRY(driver.nvmlDeviceGetIndex(handle, &index));
    TRY(driver.nvmlDeviceGetMemoryInfo(handle, &first));
    TRY(driver.nvmlDeviceGetMemoryInfo_v2(handle, &second));
    printf(" uuid=%s index=%u total=%llu used=%llu free=%llu", uuid, index, first.total, first.used,
           first.free);
    printf(" total_v2=%llu reserved_v2=%llu used_v2=%llu free_v2=%llu", second.total,
           second.reserved, second.used, second.free);
    return 0;
}

static int step_wait(const char *unused)
{
    (void)unused;
    printf(" result=0\n");
    fflush(stdout);
    while (pause() < 0)
        continue;
    return 0;
}

static void run_step(char *step)
{
#define STEP(name)                                                                                 \
    {                                                                                              \
        #name, step_##name                                                                         \
    }
    static const struct {
        const char *name;
        int (*run)(const char *argument);
    } steps[] = {STEP(route), STEP(devices), STEP(use),  STEP(info), STEP(take),
                 STEP(free),  STEP(churn),   STEP(work), STEP(nvml), STEP(wait)};
    const char *name = strsep(&step, "=");
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) {
        if (strcmp(steps[i].name, name) == 0) {
            fputs(name, stdout);
            printf(" result=%d\n", steps[i].run(step ? step : ""));
            fflush(stdout);
            return;
        }
    }
    fputs(usage, stderr);
    exit(EXIT_FAILURE);
}

int main(int argc, char **argv)
{
    find_functions("link", &driver);
    if (argc == 2 && strcmp(argv[1], "-") == 0) {
        for (char step[256]; scanf("%255s", step) == 1;)
            run_step(step);
        return EXIT_SUCCESS;
    }
    if (argc == 1)
        run_step((char[]){"help"});
    for (int i = 1; i < argc; i++)
        run_step(argv[i]);
    return EXIT_SUCCESS;
}
