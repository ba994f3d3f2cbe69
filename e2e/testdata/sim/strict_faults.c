// The faults of memory. TestSimInjectsFaultsOfMemory runs these cases, and names the binary that
// injects them.
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "strict.h"

#define FAULT_CASE(name) CASE_ON(NULL, name)

// Returns when an allocation first succeeds.
static long long time_of_allocation(size_t bytes)
{
    CUdeviceptr address;
    while (cuMemAlloc_v2(&address, bytes) == CUDA_ERROR_OUT_OF_MEMORY)
        usleep(1000);
    return clock_ns();
}

FAULT_CASE(freed_memory_comes_back_late)
{
    CUdeviceptr address = allocated(50 * GiB);
    inject("late-free");
    long long freed = clock_ns();
    OK(cuMemFree_v2(address));
    EQUAL(time_of_allocation(50 * GiB) - freed >= 200 * MS, true);
    inject("clear");
    OK(cuMemFree_v2(address));
    HELD(0);
}

CASE_ON(NULL, hold_50_gib)
{
    allocated(50 * GiB);
    EQUAL(write(0, "", 1), 1);
    pause();
}

// Returns the time just before it kills a process that holds 50 GiB.
static long long kill_a_holder(void)
{
    int pid, peer = start_peer("hold_50_gib", &pid);
    EQUAL(read(peer, &(char){0}, 1), 1);
    long long killed = clock_ns();
    OK(kill(pid, SIGKILL));
    EQUAL(waitpid(pid, NULL, 0), pid);
    return killed;
}

FAULT_CASE(a_dead_process_frees_late)
{
    kill_a_holder();
    inject("late-free");
    HELD(0);
    long long killed = kill_a_holder();
    EQUAL(time_of_allocation(50 * GiB) - killed >= 200 * MS, true);
}

FAULT_CASE(pinning_is_refused)
{
    void *host = mmap(NULL, MiB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    inject("refuse-pinning");
    FAILS(OUT_OF_MEMORY, cuMemHostRegister_v2(host, MiB, 0));
    inject("clear");
    OK(cuMemHostRegister_v2(host, MiB, 0));
}

FAULT_CASE(copies_fail_in_one_direction)
{
    enum { BYTES = 4 * MiB, LAST = BYTES / 8 - 1 };
    CUstream stream = side_stream();
    CUdeviceptr address = zeroed(BYTES);
    uint64_t *host = pinned(BYTES);
    host[0] = host[LAST] = 1;
    inject("fail-copies in");
    CUevent before = record_on(stream);
    OK(cuMemcpyHtoDAsync_v2(address, host, BYTES, stream));
    CUevent after = record_on(stream);
    OK(cuEventSynchronize(before));
    OK(cuStreamSynchronize(side_stream()));
    FAILS(UNKNOWN, cuEventSynchronize(after));
    OK(cuStreamSynchronize(stream));
    EQUAL(word_at(address), 1);
    EQUAL(word_at(address + 8 * LAST), 0);
    FAILS(UNKNOWN, cuMemcpyHtoD_v2(address, host, BYTES));
    OK(cuMemcpyHtoD_v2(address, host, MiB));
    OK(cuMemcpyDtoH_v2(host, address, BYTES));

    inject("clear");
    inject("fail-copies out");
    OK(cuMemcpyHtoD_v2(address, host, BYTES));
    OK(cuMemcpyDtoHAsync_v2(host, address, BYTES, stream));
    usleep(20000);
    inject("clear"); // too late for that copy, though nothing has asked about it
    FAILS(UNKNOWN, cuStreamQuery(stream));
    OK(cuCtxSynchronize());
    OK(cuMemcpyDtoH_v2(host, address, BYTES));
}
