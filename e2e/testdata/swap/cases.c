// Cases for the swappable stub, each in a process of its own with a grant of 200 MiB on two GPUs.
// A case asks the test for what it needs by a line of output, and waits for a line of input.
#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../../include/abi/cuda_launches.h"
#include "../../../include/abi/cuda_queries.h"
#include "../../../include/abi/cuda_sharing.h"
#include "../../../include/abi/cuda_volumes.h"

#define MiB (UINT64_C(1) << 20)
#define EQUAL(got, want) expect((long long)(got), (long long)(want), #got, __LINE__)
#define OK(call) EQUAL(call, 0)
#define FAILS(error, call) EQUAL(call, CUDA_ERROR_##error)

static CUcontext primary;
static CUfunction add;
static CUstream launch_stream;

static void expect(long long got, long long want, const char *what, int line)
{
    if (got == want)
        return;
    fprintf(stderr, "line %d: %s is %lld, want %lld\n", line, what, got, want);
    _exit(1);
}

static void ask(const char *request)
{
    char answer[8];
    printf("%s\n", request);
    fflush(stdout);
    EQUAL(fgets(answer, sizeof answer, stdin) != NULL, true);
}

static void swap_out(void)
{
    ask("swap out");
}

// The test checks that the process has not been swapped in since it was last swapped out.
static void stays_out(void)
{
    ask("stays out");
}

static uint64_t word_at(CUdeviceptr address)
{
    uint64_t word;
    OK(cuMemcpyDtoH_v2(&word, address, sizeof word));
    return word;
}

// Checks that every 32-bit word of a range has one value.
static void holds(CUdeviceptr address, size_t bytes, uint32_t value)
{
    uint32_t *words = malloc(bytes);
    OK(cuMemcpyDtoH_v2(words, address, bytes));
    for (size_t i = 0; i < bytes / sizeof *words; i++)
        EQUAL(words[i], value);
    free(words);
}

static CUdeviceptr filled(size_t bytes, uint32_t value)
{
    CUdeviceptr address;
    OK(cuMemAlloc_v2(&address, bytes));
    OK(cuMemsetD32_v2(address, value, bytes / 4));
    return address;
}

static void launch_add(CUfunction function, CUdeviceptr address, uint64_t value, uint64_t ns,
                       CUstream stream)
{
    uint64_t bytes = 8;
    OK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream,
                      (void *[]){&address, &bytes, &bytes, &value, &ns}, NULL));
}

static CUfunction load_add(void)
{
    CUmodule module;
    CUfunction function;
    OK(cuModuleLoadData(&module, ""));
    OK(cuModuleGetFunction(&function, module, "add"));
    return function;
}

static size_t free_bytes(void)
{
    size_t free;
    OK(cuMemGetInfo_v2(&free, &(size_t){0}));
    return free;
}

static CUmemGenericAllocationHandle create(size_t bytes)
{
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED,
                                      CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                      {CU_MEM_LOCATION_TYPE_DEVICE, 0},
                                      NULL,
                                      {0}};
    OK(cuMemCreate(&handle, bytes, &properties, 0));
    return handle;
}

static void set_access(CUdeviceptr address, size_t bytes, CUmemAccess_flags flags)
{
    OK(cuMemSetAccess(address, bytes, &(CUmemAccessDesc){{CU_MEM_LOCATION_TYPE_DEVICE, 0}, flags},
                      1));
}

static CUdeviceptr map(CUmemGenericAllocationHandle handle, size_t bytes, CUmemAccess_flags flags)
{
    CUdeviceptr address;
    OK(cuMemAddressReserve(&address, bytes, 0, 0, 0));
    OK(cuMemMap(address, bytes, 0, handle, 0));
    set_access(address, bytes, flags);
    return address;
}

static void allocations_look_like_the_drivers(void)
{
    size_t bytes = 130 * MiB + 12; // two chunks, the second with padding
    CUdeviceptr address = filled(bytes, 7);
    CUdeviceptr start;
    size_t size;
    CUcontext context;
    swap_out();
    OK(cuMemGetAddressRange_v2(&start, &size, address + 129 * MiB));
    EQUAL(start == address && size == bytes, true);
    OK(cuPointerGetAttribute(&context, CU_POINTER_ATTRIBUTE_CONTEXT, address + 5));
    EQUAL(context == primary, true);
    CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                                        CU_POINTER_ATTRIBUTE_MEMORY_TYPE};
    unsigned type;
    size = 0;
    OK(cuPointerGetAttributes(2, attributes, (void *[]){&size, &type}, address + 129 * MiB));
    EQUAL(size == bytes && type == CU_MEMORYTYPE_DEVICE, true);
    FAILS(INVALID_VALUE,
          cuMemRetainAllocationHandle(&(CUmemGenericAllocationHandle){0}, (void *)address));
    FAILS(INVALID_VALUE, cuMemUnmap(address, 128 * MiB));
    FAILS(INVALID_VALUE, cuMemFree_v2(address + 128 * MiB));
    holds(address, bytes, 7);
    OK(cuMemFree_v2(address));
    FAILS(INVALID_VALUE, cuMemFree_v2(address));

    size_t pitch;
    OK(cuMemAllocPitch_v2(&address, &pitch, 1000, 4096, 4));
    EQUAL(pitch, 1024);
    OK(cuMemsetD32_v2(address, 9, MiB));
    swap_out();
    holds(address, 4 * MiB, 9);
}

static void the_limit_counts_swapped_memory(void)
{
    size_t before = free_bytes();
    CUdeviceptr first = filled(100 * MiB, 1);
    swap_out();
    EQUAL(free_bytes(), before - 100 * MiB);
    stays_out();
    CUdeviceptr second;
    FAILS(OUT_OF_MEMORY, cuMemAlloc_v2(&second, before - 100 * MiB + 1));
    FAILS(OUT_OF_MEMORY, cuMemAlloc_v2(&second, SIZE_MAX));
    OK(cuMemAlloc_v2(&second, before - 100 * MiB));
    swap_out();
    OK(cuMemFree_v2(second));
    OK(cuMemFree_v2(first));
    EQUAL(free_bytes(), before);
    stays_out();
}

static void queued_work_finishes_first(void)
{
    CUstream stream;
    CUdeviceptr address = filled(4 * MiB, 0);
    OK(cuCtxSynchronize());
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    launch_add(add, address, 5, 300000000, stream);
    swap_out();
    OK(cuStreamQuery(stream));
    EQUAL(word_at(address), 5);

    // A kernel that met the freed memory would make the context unusable.
    launch_add(add, address, 1, 100000000, stream);
    OK(cuMemFree_v2(address));
    OK(cuCtxSynchronize());
}

static void a_kernel_longer_than_a_drain_is_outlasted(void)
{
    CUdeviceptr address = filled(4 * MiB, 0);
    launch_add(add, address, 5, 2500000000, NULL);
    swap_out();
    EQUAL(word_at(address), 5);
}

static void aliases_and_access_come_back(void)
{
    CUmemGenericAllocationHandle handle = create(8 * MiB);
    CUdeviceptr writable = map(handle, 8 * MiB, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    CUdeviceptr readable = map(handle, 4 * MiB, CU_MEM_ACCESS_FLAGS_PROT_READ);
    OK(cuMemRelease(handle));
    OK(cuMemsetD32_v2(writable, 3, 2 * MiB));
    swap_out();
    FAILS(INVALID_VALUE, cuMemAddressFree(readable, 4 * MiB));
    FAILS(INVALID_VALUE, cuMemUnmap(writable, 2 * MiB));
    stays_out();
    holds(readable, 4 * MiB, 3);
    OK(cuMemsetD32_v2(writable, 4, 2 * MiB));
    holds(readable, 4 * MiB, 4);
    unsigned long long flags;
    OK(cuMemGetAccess(&flags, &(CUmemLocation){CU_MEM_LOCATION_TYPE_DEVICE, 0}, readable));
    EQUAL(flags, CU_MEM_ACCESS_FLAGS_PROT_READ);

    // Only a part of it is still mapped, and that for reading.
    OK(cuMemRetainAllocationHandle(&handle, (void *)readable));
    OK(cuMemUnmap(writable, 8 * MiB));
    swap_out();
    OK(cuMemUnmap(readable, 4 * MiB));
    OK(cuMemAddressFree(readable, 4 * MiB));
    stays_out();
    CUmemAllocationProp properties;
    OK(cuMemGetAllocationPropertiesFromHandle(&properties, handle));
    EQUAL(properties.requestedHandleTypes, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    swap_out();
    holds(map(handle, 8 * MiB, CU_MEM_ACCESS_FLAGS_PROT_READ), 8 * MiB, 4);
}

static void memory_ends_with_its_context_and_mappings_do_not(void)
{
    size_t before = free_bytes();
    CUdeviceptr mapped = map(create(4 * MiB), 4 * MiB, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    OK(cuMemsetD32_v2(mapped, 6, MiB));
    filled(50 * MiB, 1);
    CUcontext other;
    OK(cuCtxCreate_v2(&other, 0, 0));
    CUdeviceptr in_other = filled(20 * MiB, 0);
    launch_add(load_add(), in_other, 2, 200000000, NULL);
    swap_out();
    EQUAL(word_at(in_other), 2);
    swap_out();
    OK(cuCtxDestroy_v2(other));
    OK(cuDevicePrimaryCtxRelease_v2(0));
    stays_out();
    OK(cuDevicePrimaryCtxRetain(&primary, 0));
    OK(cuCtxSetCurrent(primary));
    load_add();
    EQUAL(free_bytes(), before - 4 * MiB);
    swap_out();
    holds(mapped, 4 * MiB, 6);
}

static void peer_access_covers_old_and_new_memory(void)
{
    CUcontext second;
    CUdeviceptr old = filled(4 * MiB, 0);
    OK(cuCtxSynchronize());
    OK(cuDevicePrimaryCtxRetain(&second, 1));
    OK(cuCtxPushCurrent_v2(second));
    OK(cuCtxEnablePeerAccess(primary, 0));
    CUfunction add_on_second = load_add();
    CUdeviceptr on_second = filled(4 * MiB, 8);
    OK(cuCtxPopCurrent_v2(NULL));
    CUdeviceptr new = filled(4 * MiB, 0);
    OK(cuCtxSynchronize());
    OK(cuCtxSetCurrent(second));
    for (uint64_t round = 1; round <= 2; round++) {
        launch_add(add_on_second, old, 1, 0, NULL);
        launch_add(add_on_second, new, 1, 100000000, NULL);
        swap_out();
        EQUAL(word_at(old) == round && word_at(new) == round, true);
    }
    holds(on_second, 4 * MiB, 8);
}

static void a_capture_survives_allocations_and_frees(void)
{
    CUstream stream;
    CUgraph graph;
    CUgraphExec exec;
    CUdeviceptr kept = filled(4 * MiB, 0);
    CUdeviceptr dropped = filled(40 * MiB, 0);
    CUdeviceptr late;
    size_t before = free_bytes();
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    swap_out();
    OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    launch_add(add, kept, 1, 0, stream);
    ask("order swap out");
    OK(cuMemAlloc_v2(&late, 100 * MiB));
    OK(cuMemFree_v2(dropped));
    OK(cuStreamEndCapture(stream, &graph));
    EQUAL(free_bytes(), before - 60 * MiB);
    OK(cuGraphInstantiateWithFlags(&exec, graph, 0));
    for (uint64_t round = 1; round <= 2; round++) {
        swap_out();
        OK(cuGraphLaunch(exec, stream));
        OK(cuStreamSynchronize(stream));
        EQUAL(word_at(kept), round);
    }
}

static void a_capture_ends_with_its_stream_or_context(void)
{
    CUstream stream;
    CUcontext other;
    CUdeviceptr kept = filled(4 * MiB, 1);
    size_t before = free_bytes();
    CUdeviceptr dropped = filled(40 * MiB, 0);
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    OK(cuMemFree_v2(dropped));
    FAILS(INVALID_VALUE, cuMemFree_v2(dropped));
    OK(cuStreamDestroy_v2(stream));
    EQUAL(free_bytes(), before);
    swap_out();

    OK(cuCtxCreate_v2(&other, 0, 0));
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    OK(cuCtxDestroy_v2(other));
    swap_out();
    holds(kept, 4 * MiB, 1);
}

static void *add_on_each_device(void *address)
{
    uint64_t bytes = 8;
    void *parameters[] = {address, &bytes, &bytes, &(uint64_t){1}, &(uint64_t){0}};
    CUDA_LAUNCH_PARAMS part = {add, 1, 1, 1, 1, 1, 1, 0, launch_stream, parameters};
    OK(cuCtxSetCurrent(primary));
    return (void *)(intptr_t)cuLaunchCooperativeKernelMultiDevice(&part, 1, 0);
}

static void *add_on_one_device(void *address)
{
    uint64_t bytes = 8;
    void *parameters[] = {address, &bytes, &bytes, &(uint64_t){1}, &(uint64_t){0}};
    OK(cuCtxSetCurrent(primary));
    return (void *)(intptr_t)cuLaunchKernel(add, 1, 1, 1, 1, 1, 1, 0, launch_stream, parameters,
                                            NULL);
}

// A kernel that ran without its memory would make the context unusable.
static void a_paused_launch_is_refused_if_the_swap_in_fails(void)
{
    void *(*launches[])(void *) = {add_on_one_device, add_on_each_device};
    CUdeviceptr address = filled(4 * MiB, 3);
    OK(cuStreamCreate(&launch_stream, CU_STREAM_NON_BLOCKING));
    for (size_t i = 0; i < sizeof launches / sizeof *launches; i++) {
        pthread_t thread;
        void *result;
        ask("fail swap-ins");
        ask("freeze");
        OK(pthread_create(&thread, NULL, launches[i], &address));
        usleep(100000); // a launch that is later still is refused too, before it is paused
        swap_out();
        ask("thaw");
        OK(pthread_join(thread, &result));
        EQUAL(result != NULL, true);
        ask("clear faults");
        holds(address, 4 * MiB, 3);
    }
}

static CUdeviceptr kept_until_exit;

// It runs after every atexit handler, the stub's included. TestStubSwapsForProcessesThatAreExiting
// runs two at once, which have no room to grow together.
__attribute__((destructor)) static void grow_while_exiting(void)
{
    if (!kept_until_exit)
        return;
    ask("exiting");
    holds(filled(40 * MiB, 2), 40 * MiB, 2);
    holds(kept_until_exit, 130 * MiB, 1);
    puts("passed");
}

static void memory_is_usable_during_exit(void)
{
    kept_until_exit = filled(130 * MiB, 1);
    exit(0);
}

static void a_failed_kernel_keeps_no_memory_from_others(void)
{
    CUdeviceptr address = filled(40 * MiB, 1);
    CUdeviceptr unmapped;
    OK(cuMemAddressReserve(&unmapped, 2 * MiB, 0, 0, 0));
    launch_add(add, unmapped, 1, 0, NULL);
    CUresult fault = cuCtxSynchronize();
    EQUAL(fault, 700);
    swap_out();
    ask("said a kernel has failed (CUDA error 700)");
    EQUAL(cuMemcpyDtoH_v2(&(uint64_t){0}, address, 8), fault);
    OK(cuDevicePrimaryCtxReset_v2(0));
    OK(cuDevicePrimaryCtxRetain(&primary, 0));
    OK(cuCtxSetCurrent(primary));
    address = filled(40 * MiB, 2);
    swap_out();
    holds(address, 40 * MiB, 2);
}

static void exported_memory_stays_put(void)
{
    int fd;
    CUmemGenericAllocationHandle imported;
    CUmemGenericAllocationHandle handle = create(40 * MiB);
    CUdeviceptr own = map(handle, 40 * MiB, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    CUdeviceptr other = filled(4 * MiB, 2);
    size_t before = free_bytes();
    OK(cuMemsetD32_v2(own, 1, 10 * MiB));
    swap_out();
    OK(cuMemExportToShareableHandle(&fd, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
    OK(cuMemImportFromShareableHandle(&imported, (void *)(intptr_t)fd,
                                      CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
    CUdeviceptr shared = map(imported, 40 * MiB, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    swap_out();
    ask("unswappable 50");
    OK(cuMemsetD32_v2(shared, 5, MiB));
    holds(own, 4 * MiB, 5);
    holds(own + 4 * MiB, 36 * MiB, 1);
    holds(other, 4 * MiB, 2);
    OK(cuMemUnmap(shared, 40 * MiB));
    OK(cuMemRelease(imported));
    OK(cuMemUnmap(own, 40 * MiB));
    OK(cuMemRelease(handle));
    EQUAL(free_bytes(), before + 40 * MiB);
    ask("unswappable 10");
}

static void ipc_is_refused(void)
{
    CUipcMemHandle handle;
    FAILS(NOT_SUPPORTED, cuIpcGetMemHandle(&handle, filled(2 * MiB, 0)));
    OK(cuIpcGetMemHandle(&handle, filled(MiB, 0)));
    ask("said cannot share memory from cuMemAlloc between processes");
}

// The test's neighbour leaves room for 120 MiB of it.
static void unswappable_memory_grows_while_all_can_swap_in(void)
{
    CUdeviceptr pooled;
    CUdeviceptr managed;
    CUdeviceptr plain = filled(4 * MiB, 2);
    ask("neighbour");
    OK(cuMemAllocAsync(&pooled, 64 * MiB, NULL));
    OK(cuMemsetD32_v2(pooled, 1, 16 * MiB));
    FAILS(OUT_OF_MEMORY, cuMemAllocManaged(&managed, 60 * MiB, CU_MEM_ATTACH_GLOBAL));
    ask("said needs 134.0 MiB that cannot be swapped out");
    OK(cuMemAllocManaged(&managed, 40 * MiB, CU_MEM_ATTACH_GLOBAL));
    swap_out();
    ask("unswappable 114");
    holds(pooled, 64 * MiB, 1);
    holds(plain, 4 * MiB, 2);
}

static void a_video_library_keeps_everything_resident(void)
{
    CUdeviceptr address = filled(20 * MiB, 3);
    EQUAL(dlopen(getenv("VIDEO_LIBRARY"), RTLD_NOW) != NULL, true);
    ask("order swap out");
    ask("unswappable 30");
    ask("said uses libnvcuvid.so, which reaches GPU memory directly");
    filled(10 * MiB, 4);
    ask("unswappable 40");
    holds(address, 20 * MiB, 3);
}

// Such a library could not register memory that chunks back.
static void memory_after_a_video_library_is_the_drivers_own(void)
{
    EQUAL(dlopen(getenv("VIDEO_LIBRARY"), RTLD_NOW) != NULL, true);
    OK(cuIpcGetMemHandle(&(CUipcMemHandle){0}, filled(20 * MiB, 3)));
    ask("unswappable 30");
}

static void a_child_has_nothing_of_the_image(void)
{
    CUdeviceptr address = filled(20 * MiB, 3);
    swap_out();
    int status;
    if (fork() == 0) {
        char line[512];
        FILE *maps = fopen("/proc/self/maps", "r");
        while (fgets(line, sizeof line, maps))
            EQUAL(strstr(line, "prorata-swap") == NULL, true);
        EQUAL(cuMemsetD32_v2(address, 0, 1) != CUDA_SUCCESS, true); // and it does not hang
        _exit(0);
    }
    wait(&status);
    OK(status);
    stays_out();
    holds(address, 20 * MiB, 3);
}

static void exec_frees_the_image(void)
{
    filled(20 * MiB, 3);
    swap_out();
    ask("swapMemory 20");
    execl("/bin/sh", "sh", "-c", "echo swapMemory 0; read answer; echo passed", NULL);
    abort();
}

static void freed_memory_leaves_the_image(void)
{
    CUdeviceptr first = filled(100 * MiB, 1);
    CUdeviceptr second = filled(30 * MiB, 2);
    swap_out();
    ask("image 130");
    OK(cuMemFree_v2(first));
    ask("image 64");
    stays_out();
    holds(second, 30 * MiB, 2);
    OK(cuMemFree_v2(second));
    ask("image 0");
}

static void every_route_reaches_the_gate(void)
{
    CUdeviceptr address = filled(4 * MiB, 3);
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    __typeof__(cuGetProcAddress_v2) *find = dlsym(driver, "cuGetProcAddress_v2");
    void *found[] = {dlsym(driver, "cuMemcpyDtoH_v2"), dlsym(RTLD_DEFAULT, "cuMemcpyDtoH_v2"),
                     dlsym(RTLD_NEXT, "cuMemcpyDtoH_v2"), NULL, NULL};
    OK(find("cuMemcpyDtoH", &found[3], 12000, 0, NULL));
    OK(find("cuMemcpyDtoH", &found[4], 12000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, NULL));
    for (size_t i = 0; i < sizeof found / sizeof *found; i++) {
        uint32_t word = 0;
        swap_out();
        OK(((__typeof__(cuMemcpyDtoH_v2) *)found[i])(&word, address, sizeof word));
        EQUAL(word, 3);
    }
    EQUAL(dlsym(driver, "cuNoSuchFunction") == NULL, true);
}

// Calls each function that the test names, with zeros, and prints its result.
static void call_by_name(void)
{
    CUdeviceptr mapped = map(create(2 * MiB), 2 * MiB, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    OK(cuMemsetD32_v2(mapped, 4, MiB / 2));
    CUcontext other; // it keeps the allocation, whatever is done to the primary context
    OK(cuCtxCreate_v2(&other, 0, 0));
    CUdeviceptr address = filled(2 * MiB, 3);
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    puts("ready");
    fflush(stdout);
    for (char name[128]; scanf("%127s", name) == 1;) {
        CUresult (*function)(long, long, long, long, long, long, long, long, long, long, long, long,
                             long, long, long, long) = dlsym(driver, name);
        OK(cuCtxSetCurrent(other));
        printf("%s result=%d\n", name, function(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0));
        fflush(stdout);
    }
    OK(cuCtxSetCurrent(other));
    holds(address, 2 * MiB, 3);
    holds(mapped, 2 * MiB, 4);
    exit(0);
}

#define CASE(name) {#name, name}
static const struct {
    const char *name;
    void (*run)(void);
} cases[] = {
    CASE(allocations_look_like_the_drivers),
    CASE(the_limit_counts_swapped_memory),
    CASE(queued_work_finishes_first),
    CASE(a_kernel_longer_than_a_drain_is_outlasted),
    CASE(aliases_and_access_come_back),
    CASE(memory_ends_with_its_context_and_mappings_do_not),
    CASE(peer_access_covers_old_and_new_memory),
    CASE(a_capture_survives_allocations_and_frees),
    CASE(a_capture_ends_with_its_stream_or_context),
    CASE(a_paused_launch_is_refused_if_the_swap_in_fails),
    CASE(memory_is_usable_during_exit),
    CASE(a_failed_kernel_keeps_no_memory_from_others),
    CASE(exported_memory_stays_put),
    CASE(ipc_is_refused),
    CASE(unswappable_memory_grows_while_all_can_swap_in),
    CASE(a_video_library_keeps_everything_resident),
    CASE(memory_after_a_video_library_is_the_drivers_own),
    CASE(a_child_has_nothing_of_the_image),
    CASE(exec_frees_the_image),
    CASE(freed_memory_leaves_the_image),
    CASE(every_route_reaches_the_gate),
};

// With no argument it lists the cases.
int main(int count, char **arguments)
{
    void (*run)(void) = call_by_name;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        if (count == 1)
            puts(cases[i].name);
        else if (strcmp(cases[i].name, arguments[1]) == 0)
            run = cases[i].run;
    }
    if (count == 1)
        return 0;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&primary, 0));
    OK(cuCtxSetCurrent(primary));
    add = load_add();
    run();
    puts("passed");
}
