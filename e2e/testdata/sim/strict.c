#include "strict.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { GATE = 21 };

long long clock_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000 * MS + time.tv_nsec;
}

CUstream side_stream(void)
{
    CUstream stream;
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

CUevent record_on(CUstream stream)
{
    CUevent event;
    OK(cuEventCreate(&event, 0));
    OK(cuEventRecord(event, stream));
    return event;
}

CUcontext primary_of(int ordinal)
{
    CUcontext context;
    OK(cuDevicePrimaryCtxRetain(&context, ordinal));
    return context;
}

void close_gate(CUstream stream)
{
    OK(launch(kernel("meet"), GATE, stream));
}

void open_gate(void)
{
    OK(cuCtxPushCurrent_v2(primary_of(1)));
    close_gate(NULL);
    OK(cuCtxPopCurrent_v2(NULL));
}

CUresult add(CUdeviceptr address, uint64_t bytes, uint64_t stride, uint64_t value, uint64_t ns,
             CUstream stream)
{
    return cuLaunchKernel(kernel("add"), 1, 1, 1, 1, 1, 1, 0, stream,
                          (void *[]){&address, &bytes, &stride, &value, &ns}, NULL);
}

uint64_t word_at(CUdeviceptr address)
{
    uint64_t word;
    OK(cuMemcpyDtoH_v2(&word, address, sizeof word));
    return word;
}

CUdeviceptr allocated(size_t bytes)
{
    CUdeviceptr address;
    OK(cuMemAlloc_v2(&address, bytes));
    return address;
}

CUdeviceptr zeroed(size_t bytes)
{
    CUdeviceptr address = allocated(bytes);
    OK(cuMemsetD8_v2(address, 0, bytes));
    OK(cuStreamSynchronize(NULL));
    return address;
}

uint64_t *pinned(size_t bytes)
{
    void *memory;
    OK(cuMemHostAlloc(&memory, bytes, 0));
    return memory;
}

CUresult set_access(CUdeviceptr address, size_t bytes, int ordinal, CUmemAccess_flags flags)
{
    return cuMemSetAccess(address, bytes, &(CUmemAccessDesc){on_device(ordinal).location, flags},
                          1);
}

CUdeviceptr mapped(size_t chunk_bytes, size_t count)
{
    CUmemAllocationProp properties = on_device(0);
    CUdeviceptr base;
    OK(cuMemAddressReserve(&base, chunk_bytes * count, 0, 0, 0));
    for (size_t i = 0; i < count; i++) {
        CUmemGenericAllocationHandle chunk;
        OK(cuMemCreate(&chunk, chunk_bytes, &properties, 0));
        OK(cuMemMap(base + i * chunk_bytes, chunk_bytes, 0, chunk, 0));
        OK(set_access(base + i * chunk_bytes, chunk_bytes, 0, READ_WRITE));
        OK(cuMemRelease(chunk));
    }
    return base;
}

void inject(const char *fault)
{
    char command[128];
    snprintf(command, sizeof command, "\"$PRORATA\" sim fault \"$NVIDIA_DRIVER_ROOT\" 0 %s", fault);
    OK(system(command));
}
