// Checks when work touches memory, and which calls wait for it. Each question is asked behind a
// kernel that is still running. The simulator gives these answers with the option strict-memory.
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "../cuda-load/spin.h"
#include "answers.h"

#include "abi/cuda_launches.h"
#include "abi/cuda_nodes.h"
#include "abi/cuda_sharing.h"

enum { BYTES = 2 << 20, PAGE = 4096, HOLD_NS = 200000000 };

static CUfunction spin;
static CUstream stream;
static CUdeviceptr device;
static unsigned char *pinned;

// Keeps a stream busy for long enough to ask a question.
static void hold(CUstream held)
{
    cuCtxSynchronize();
    cuLaunchKernel(spin, 1, 1, 1, 1, 1, 1, 0, held, (void *[]){&(uint64_t){HOLD_NS}}, NULL);
}

static bool has_waited(CUstream held)
{
    return cuStreamQuery(held) == CUDA_SUCCESS;
}

static int first_byte(void)
{
    unsigned char byte = 0;
    cuCtxSynchronize();
    cuMemcpyDtoH_v2(&byte, device, 1);
    return byte;
}

// The source is 1 at the call, and 2 by the time that the copy runs.
static int byte_copied_from(unsigned char *source)
{
    *source = 1;
    hold(stream);
    cuMemcpyHtoDAsync_v2(device, source, 1, stream);
    *source = 2;
    return first_byte();
}

static void ask_copies(void)
{
    unsigned char pageable;
    answer("pinned-source-is-read-when-the-copy-runs", byte_copied_from(pinned) == 2);
    answer("pageable-source-is-read-at-the-call", byte_copied_from(&pageable) == 1);
    hold(stream);
    cuMemcpyDtoHAsync_v2(&pageable, device, 1, stream);
    answer("copy-to-pageable-memory-waits", has_waited(stream));
    hold(NULL);
    cuMemsetD8_v2(device, 3, 1);
    answer("memset-waits", has_waited(NULL));

    CUgraph graph = NULL;
    CUgraphExec exec = NULL;
    cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    cuMemcpyDtoHAsync_v2(pinned, device, 1, stream);
    cuStreamEndCapture(stream, &graph);
    cuGraphInstantiateWithFlags(&exec, graph, 0);
    cuGraphUpload(exec, stream);
    hold(stream);
    *pinned = 0;
    cuGraphLaunch(exec, stream);
    answer("byte-that-a-queued-graph-has-written", *pinned);
    cuStreamSynchronize(stream);
    answer("byte-that-a-finished-graph-has-written", *pinned);
    cuGraphExecDestroy(exec);
    cuGraphDestroy(graph);
}

static void ask_frees(void)
{
    CUdeviceptr address = 0;
    cuMemAlloc_v2(&address, BYTES);
    hold(stream);
    cuMemFree_v2(address);
    answer("free-waits", has_waited(stream));

    cuMemAllocAsync(&address, BYTES, stream);
    hold(stream);
    cuMemsetD8Async(address, 4, 1, stream);
    cuMemcpyDtoDAsync_v2(device, address, 1, stream);
    cuMemFreeAsync(address, stream);
    answer("byte-copied-before-an-async-free", first_byte());
}

static void ask_registrations(void)
{
    unsigned char *host = aligned_alloc(PAGE, 2 * BYTES);
    CUcontext second;
    memset(host, 0, 2 * BYTES);
    cuMemHostRegister_v2(host, BYTES, 0);
    cuMemHostRegister_v2(host + BYTES, BYTES, 0);
    hold(stream);
    // NVIDIA's documentation does not say what this does.
    answer("~copy-over-two-registrations",
           cuMemcpyDtoHAsync_v2(host + BYTES / 2, device, BYTES, stream));
    answer("~copy-over-two-registrations-waits", has_waited(stream));
    hold(stream);
    cuMemHostUnregister(host + BYTES);
    answer("~unregister-waits", has_waited(stream));
    cuMemHostUnregister(host);

    cuCtxCreate_v2(&second, 0, 0);
    cuMemHostRegister_v2(host, BYTES, 0);
    cuCtxDestroy_v2(second);
    answer("register-again-after-its-context", cuMemHostRegister_v2(host, BYTES, 0));
    cuMemHostUnregister(host);
    free(host);
}

static void ask_access(void)
{
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle handle = 0;
    CUdeviceptr address = 0;
    unsigned long long flags = 0;
    cuMemCreate(&handle, BYTES, &properties, 0);
    cuMemAddressReserve(&address, BYTES, 0, 0, 0);
    cuMemMap(address, BYTES, 0, handle, 0);
    cuMemGetAccess(&flags, &access.location, address);
    answer("access-to-a-new-mapping", (long long)flags);
    cuMemSetAccess(address, BYTES, &access, 1);
    cuMemGetAccess(&flags, &access.location, address);
    answer("access-once-it-is-set", (long long)flags);
    cuMemUnmap(address, BYTES);
    cuMemRelease(handle);
    cuMemAddressFree(address, BYTES);
}

void ask_ordering(void)
{
    CUmodule module;
    void *host = NULL;
    cuModuleLoadData(&module, spin_ptx);
    cuModuleGetFunction(&spin, module, "spin");
    cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
    cuMemAlloc_v2(&device, BYTES);
    answer("pin-a-page", cuMemHostAlloc(&host, PAGE, 0));
    pinned = host;
    if (!pinned)
        return;
    answer("~byte-of-fresh-memory", first_byte());
    ask_copies();
    ask_frees();
    ask_registrations();
    ask_access();
}
