// Poison, and how the VMM API, peers and contexts treat memory.
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "strict.h"

STRICT_CASE(fresh_memory_is_poisoned)
{
    CUdeviceptr pooled;
    OK(cuMemAllocAsync(&pooled, 4 * MiB, NULL));
    CUdeviceptr all[] = {allocated(24), allocated(3 * MiB), mapped(4 * MiB, 1), pooled};
    for (int i = 0; i < 4; i++) {
        EQUAL(word_at(all[i]), POISON);
        OK(cuMemsetD8_v2(all[i] + 8, 0, 8));
        EQUAL(word_at(all[i]), POISON);
        EQUAL(word_at(all[i] + 8), 0);
        EQUAL(word_at(all[i] + 16), POISON);
    }
    OK(cuMemFree_v2(all[1]));
    EQUAL(word_at(allocated(3 * MiB) + 8), POISON);
}

STRICT_CASE(poison_takes_no_host_memory)
{
    CUdeviceptr address = allocated(64 * GiB);
    for (long long at = 0; at < 64 * GiB; at += 64 * MiB)
        EQUAL(word_at(address + at), POISON);
    struct rusage usage;
    OK(getrusage(RUSAGE_SELF, &usage));
    EQUAL(usage.ru_maxrss * 1024 < GiB, true);
}

STRICT_CASE(an_import_has_the_exporters_poison_and_data)
{
    CUmemAllocationProp properties = on_device(0);
    CUmemGenericAllocationHandle handles[2];
    CUdeviceptr views[2];
    int fd;
    properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    OK(cuMemCreate(&handles[0], 4 * MiB, &properties, 0));
    for (int i = 0; i < 2; i++) {
        OK(cuMemAddressReserve(&views[i], 4 * MiB, 0, 0, 0));
        OK(cuMemMap(views[i], 4 * MiB, 0, handles[i], 0));
        OK(set_access(views[i], 4 * MiB, 0, READ_WRITE));
        OK(add(views[i] + i * 2 * MiB, 8, 8, 1, 0, NULL));
        OK(cuCtxSynchronize());
        if (i == 1)
            break;
        OK(cuMemExportToShareableHandle(&fd, handles[0], properties.requestedHandleTypes, 0));
        OK(cuMemImportFromShareableHandle(&handles[1], (void *)(intptr_t)fd,
                                          properties.requestedHandleTypes));
    }
    EQUAL(word_at(views[1]), POISON + 1);
    EQUAL(word_at(views[0] + 2 * MiB), POISON + 1);
    EQUAL(word_at(views[0] + 3 * MiB), POISON);
}

STRICT_CASE(mappings_are_known_one_by_one)
{
    CUdeviceptr base = mapped(4 * MiB, 2), start;
    size_t bytes;
    OK(cuMemGetAddressRange_v2(&start, &bytes, base + 5 * MiB));
    EQUAL(start - base, 4 * MiB);
    EQUAL(bytes, 4 * MiB);
    FAILS(INVALID_VALUE, cuIpcGetMemHandle(&(CUipcMemHandle){0}, base));
    FAILS(INVALID_VALUE, cuMemUnmap(base, 2 * MiB));
    OK(cuPointerGetAttribute(&start, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, base));
    OK(cuMemUnmap(base, 4 * MiB));
    FAILS(INVALID_VALUE, cuPointerGetAttribute(&start, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, base));
    FAILS(NOT_FOUND, cuMemGetAddressRange_v2(&start, &bytes, base));
}

static long long access_of(CUdeviceptr address, int ordinal)
{
    unsigned long long flags;
    CUmemLocation location = on_device(ordinal).location;
    OK(cuMemGetAccess(&flags, &location, address));
    return (long long)flags;
}

// Returns what comes of a kernel that writes to an address from a new context on device 1.
static CUresult write_from_device_1(CUdeviceptr address, CUcontext peer, bool disables)
{
    CUcontext context;
    OK(cuCtxCreate_v2(&context, 0, 1));
    if (peer)
        OK(cuCtxEnablePeerAccess(peer, 0));
    if (disables)
        OK(cuCtxDisablePeerAccess(peer));
    OK(add(address, 8, 8, 1, 0, NULL));
    CUresult result = cuCtxSynchronize();
    OK(cuCtxDestroy_v2(context));
    return result;
}

STRICT_CASE(access_is_tracked_by_device)
{
    CUdeviceptr address = mapped(2 * MiB, 1);
    EQUAL(access_of(address, 1), CU_MEM_ACCESS_FLAGS_PROT_NONE);
    FAILS(ILLEGAL_ADDRESS, write_from_device_1(address, primary_of(0), false));
    OK(set_access(address, 2 * MiB, 1, READ_ONLY));
    EQUAL(access_of(address, 0), READ_WRITE);
    EQUAL(access_of(address + MiB, 1), READ_ONLY);
    FAILS(ILLEGAL_ADDRESS, write_from_device_1(address, NULL, false));
    OK(set_access(address, 2 * MiB, 1, READ_WRITE));
    OK(write_from_device_1(address, NULL, false));
    EQUAL(word_at(address), POISON + 1);
}

STRICT_CASE(peer_access_covers_plain_memory)
{
    CUdeviceptr address = zeroed(8);
    int can;
    OK(cuDeviceCanAccessPeer(&can, 1, 0));
    EQUAL(can, 1);
    OK(write_from_device_1(address, primary_of(0), false));
    FAILS(ILLEGAL_ADDRESS, write_from_device_1(address, NULL, false));
    FAILS(ILLEGAL_ADDRESS, write_from_device_1(address, primary_of(0), true));

    FAILS(PEER_ACCESS_UNSUPPORTED, cuCtxEnablePeerAccess(primary_of(0), 0));
    FAILS(PEER_ACCESS_NOT_ENABLED, cuCtxDisablePeerAccess(primary_of(1)));
    OK(cuCtxEnablePeerAccess(primary_of(1), 0));
    FAILS(PEER_ACCESS_ALREADY_ENABLED, cuCtxEnablePeerAccess(primary_of(1), 0));
    OK(cuDevicePrimaryCtxReset_v2(1));
    FAILS(PEER_ACCESS_NOT_ENABLED, cuCtxDisablePeerAccess(primary_of(1)));

    OK(cuCtxSetCurrent(primary_of(1))); // a copy needs no peer access
    EQUAL(word_at(address), 1);
}

CASE(there_are_no_peers_without_strict_memory)
{
    int can;
    OK(cuDeviceCanAccessPeer(&can, 1, 0));
    EQUAL(can, 0);
    FAILS(NOT_SUPPORTED, cuCtxEnablePeerAccess(primary_of(1), 0));
}

STRICT_CASE(a_registration_ends_with_its_context)
{
    void *host = mmap(NULL, MiB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CUstream stream = side_stream();
    CUdeviceptr address = allocated(MiB);
    CUcontext context;
    close_gate(stream);
    OK(cuCtxCreate_v2(&context, 0, 0));
    OK(cuMemHostRegister_v2(host, MiB, 0));
    OK(cuMemcpyHtoDAsync_v2(address, host, MiB, stream));
    OK(cuCtxDestroy_v2(context));
    FAILS(HOST_MEMORY_NOT_REGISTERED, cuMemHostUnregister(host));
    open_gate();
    FAILS(ILLEGAL_ADDRESS, cuStreamSynchronize(stream));
}

// ---- cuCtxRecordEvent ----

static CUstream green_stream(CUcontext *context)
{
    _Alignas(8) char resource[256];
    CUdevResourceDesc descriptor;
    CUgreenCtx green;
    CUstream stream;
    OK(cuDeviceGetDevResource(0, (void *)resource, CU_DEV_RESOURCE_TYPE_SM));
    OK(cuDevResourceGenerateDesc(&descriptor, (void *)resource, 1));
    OK(cuGreenCtxCreate(&green, descriptor, 0, CU_GREEN_CTX_DEFAULT_STREAM));
    OK(cuGreenCtxStreamCreate(&stream, green, CU_STREAM_NON_BLOCKING, 0));
    OK(cuCtxFromGreenCtx(context, green));
    return stream;
}

STRICT_CASE(a_context_event_covers_green_contexts_and_holds_up_nothing)
{
    CUcontext green;
    CUstream stream = green_stream(&green), follower = side_stream();
    CUdeviceptr words = zeroed(16);
    CUevent event = record_on(NULL);
    OK(cuCtxPushCurrent_v2(green));
    close_gate(stream);
    OK(add(words, 8, 8, 1, 0, stream));
    OK(cuCtxPopCurrent_v2(NULL));
    OK(launch(kernel("spin"), MS, side_stream()));
    OK(cuCtxRecordEvent(primary_of(0), event));
    OK(cuStreamWaitEvent(follower, event, 0));
    OK(cuMemcpyDtoDAsync_v2(words + 8, words, 8, follower));
    usleep(20000);
    EQUAL(word_at(words), 0); // on the legacy stream
    FAILS(NOT_READY, cuEventQuery(event));
    open_gate();
    OK(cuEventSynchronize(event));
    OK(cuStreamQuery(stream));
    OK(cuStreamSynchronize(follower));
    EQUAL(word_at(words + 8), 1);

    CUgraph graph;
    OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    FAILS(STREAM_CAPTURE_UNSUPPORTED, cuCtxRecordEvent(primary_of(0), event));
    FAILS(STREAM_CAPTURE_INVALIDATED, cuStreamEndCapture(stream, &graph));
}

STRICT_CASE(a_context_event_needs_no_queue_space)
{
    CUevent event = record_on(NULL);
    CUfunction spin = kernel("spin");
    OK(cuCtxSynchronize());
    close_gate(NULL);
    for (int i = 1; i < 1020; i++)
        OK(launch(spin, 0, NULL));
    for (int i = 0; i < 3000; i++)
        OK(cuCtxRecordEvent(NULL, event));
    FAILS(NOT_READY, cuEventQuery(event));
    open_gate();
    OK(cuEventSynchronize(event));
    OK(cuStreamQuery(NULL));
}
