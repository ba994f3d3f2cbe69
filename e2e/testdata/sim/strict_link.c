// The time of host copies, of pinning and of the VMM calls. Copies are timed by events, which give
// simulated time.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "strict.h"

// A copy of SIZE takes 100 ms on this link.
#define LINK_CASE(name) CASE_ON(STRICT ",link=80MiB", name)
#define SIZE (8 * MiB)

static long long milliseconds(CUevent start, CUevent end)
{
    float ms;
    OK(cuEventSynchronize(end));
    OK(cuEventElapsedTime(&ms, start, end));
    return (long long)(ms + 0.5);
}

enum way { IN, OUT };

static CUevent copy_after(CUevent start, enum way way)
{
    CUstream stream = side_stream();
    OK(cuStreamWaitEvent(stream, start, 0));
    OK(way == IN ? cuMemcpyHtoDAsync_v2(allocated(SIZE), pinned(SIZE), SIZE, stream)
                 : cuMemcpyDtoHAsync_v2(pinned(SIZE), allocated(SIZE), SIZE, stream));
    return record_on(stream);
}

static CUevent gate_event(void)
{
    CUstream stream = side_stream();
    close_gate(stream);
    return record_on(stream);
}

static void time_two_copies(enum way first, long long first_ms, enum way second,
                            long long second_ms)
{
    CUevent start = gate_event();
    CUevent ends[] = {copy_after(start, first), copy_after(start, second)};
    open_gate();
    EQUAL(milliseconds(start, ends[0]), first_ms);
    EQUAL(milliseconds(start, ends[1]), second_ms);
}

LINK_CASE(a_copy_takes_the_time_of_the_link)
{
    for (enum way way = IN; way <= OUT; way++) {
        CUevent start = gate_event(), end = copy_after(start, way);
        open_gate();
        EQUAL(milliseconds(start, end), 100);
    }
}

LINK_CASE(copies_in_one_direction_share_the_link)
{
    time_two_copies(IN, 200, IN, 200);
}

// The outward copy runs at 80% to its end, by when the inward one has done 62.5 ms of its work.
LINK_CASE(copies_in_both_directions_are_slower)
{
    time_two_copies(IN, 163, OUT, 125);
}

CASE_ON(NULL, copy_until_told)
{
    CUdeviceptr target = allocated(GiB);
    uint64_t *source = pinned(64 * MiB);
    for (int i = 0; i < 1000; i++)
        OK(cuMemcpyHtoDAsync_v2(target, source, 64 * MiB, NULL));
    EQUAL(write(0, "", 1), 1);
    _exit((int)read(0, &(char){0}, 1));
}

LINK_CASE(processes_share_the_link)
{
    int pid, peer = start_peer("copy_until_told", &pid);
    EQUAL(read(peer, &(char){0}, 1), 1);
    CUevent start = gate_event(), end = copy_after(start, IN);
    open_gate();
    EQUAL(milliseconds(start, end), 200);
    close(peer);
    EQUAL(waitpid(pid, NULL, 0), pid);
}

CASE_ON(STRICT ",link=1KiB", a_copy_holds_up_no_kernel_and_is_not_busy_time)
{
    CUcontext other;
    CUstream copier = side_stream();
    OK(cuMemcpyHtoDAsync_v2(allocated(SIZE), pinned(SIZE), SIZE, copier));
    usleep(450000); // two of NVML's periods
    nvmlUtilization_t utilization;
    OK(nvmlDeviceGetUtilizationRates(card(0), &utilization));
    EQUAL(utilization.gpu, 0);

    OK(cuCtxCreate_v2(&other, 0, 0));
    close_gate(NULL);
    CUevent start = record_on(NULL);
    OK(launch(kernel("spin"), 30 * MS, NULL));
    CUevent end = record_on(NULL);
    open_gate();
    EQUAL(milliseconds(start, end), 30);
    FAILS(NOT_READY, cuStreamQuery(copier));
}

LINK_CASE(a_copy_over_two_registrations_is_pageable)
{
    char *host = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CUstream stream = side_stream();
    CUdeviceptr address = allocated(SIZE);
    OK(cuMemHostRegister_v2(host, SIZE / 2, 0));
    OK(cuMemHostRegister_v2(host + SIZE / 2, SIZE / 2, 0));
    long long began = clock_ns();
    OK(cuMemcpyDtoHAsync_v2(host, address, SIZE, stream));
    EQUAL(clock_ns() - began >= 400 * MS, true);
    EQUAL(*(uint64_t *)(host + SIZE - 8), POISON);

    close_gate(stream);
    OK(cuMemcpyDtoHAsync_v2(host, address, SIZE / 2, stream));
    FAILS(NOT_READY, cuStreamQuery(stream));
}

CASE_ON("h100:1,link=80MiB", the_link_takes_time_without_strict_memory)
{
    CUdeviceptr address = allocated(SIZE);
    uint64_t *host = pinned(SIZE);
    long long began = clock_ns();
    OK(cuMemcpyDtoH_v2(host, address, SIZE));
    EQUAL(clock_ns() - began >= 100 * MS, true);
    EQUAL(*host, 0);
}

STRICT_CASE(pinning_and_mapping_take_time)
{
    const size_t bytes = 56000000;
    long long began = clock_ns();
    OK(cuMemFreeHost(pinned(bytes)));
    EQUAL(clock_ns() - began >= 20 * MS, true);

    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    began = clock_ns();
    OK(cuMemHostRegister_v2(memory, bytes, 0));
    EQUAL(clock_ns() - began >= 20 * MS, true);

    began = clock_ns();
    mapped(2 * MiB, 100);
    EQUAL(clock_ns() - began >= 23 * MS, true);
}
