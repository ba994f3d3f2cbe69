// An ordinary CUDA application, which knows nothing of prorata. The tests, the demo and gpu-check
// use it to see what a tenant sees. It prints one line of key=value pairs for each step.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "routes.h"
#include "stress.h"

static const char usage[] =
    "usage: cuda-probe STEP...     or, to read steps from standard input: cuda-probe -\n"
    "  route=NAME    find functions by link, dlsym, dlsym-unversioned, getproc or getproc-v1\n"
    "  devices       list CUDA's devices\n"
    "  use=N         work on device N (at first, 0)\n"
    "  info          show total and free memory\n"
    "  way=NAME      take memory in another way from now on; with no name, list the ways\n"
    "  take=SIZE     allocate: bytes, 512MiB, 4GiB, or 50% of the total\n"
    "  free          free the newest allocation\n"
    "  churn=SIZE    allocate up to SIZE at a time and free at random, from four threads\n"
    "  mix=SEED      take and free memory in many ways at random, from four threads\n"
    "  work          run a kernel, and copy data to the device and back\n"
    "  nvml=N|UUID   show what NVML says of a device\n"
    "  wait          do nothing until killed\n";

enum { MAX_HELD = 4096 };

static CUcontext context;
static CUdevice device;
static const struct way *way = ways;
static struct allocation held[MAX_HELD];
static int held_count;

// Each step prints its pairs and returns the error code of CUDA or NVML, which is zero for success.

static int step_route(const char *name)
{
    return find_functions(name) ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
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
    size_t free;
    size_t total;
    size_t device_total;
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
    TRY(held_count < MAX_HELD ? 0 : CUDA_ERROR_INVALID_VALUE);
    held[held_count] = (struct allocation){.way = way, .bytes = bytes, .device = device};
    TRY(way->allocate(&held[held_count]));
    held_count++;
    return 0;
}

static int step_free(const char *unused)
{
    (void)unused;
    TRY(held_count ? 0 : CUDA_ERROR_INVALID_VALUE);
    struct allocation *allocation = &held[--held_count];
    return allocation->way->release(allocation);
}

static int step_way(const char *name)
{
    for (const struct way *each = ways; each->name; each++) {
        if (!*name)
            printf("%s%s", each == ways ? " names=" : ",", each->name);
        else if (strcmp(each->name, name) == 0)
            way = each;
    }
    return !*name || strcmp(way->name, name) == 0 ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

static int step_churn(const char *size)
{
    size_t largest;
    TRY(parse_size(size, &largest));
    return churn(context, largest);
}

static int step_mix(const char *seed)
{
    TRY(need_context());
    TRY(mix(context, device, (unsigned)atoi(seed)));
    return cuCtxSynchronize();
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
    unsigned count;
    unsigned index;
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
    } steps[] = {STEP(route), STEP(devices), STEP(use),   STEP(info), STEP(way),  STEP(mix),
                 STEP(take),  STEP(free),    STEP(churn), STEP(work), STEP(nvml), STEP(wait)};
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
    find_functions("link");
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
