// Checks which device may reach which memory. Each experiment ends with a kernel that may fault,
// which ends this process's context and touches no other.
#include "abi/cuda_frameworks.h"
#include "abi/cuda_sharing.h"
#include "experiment.h"

enum { CHUNK = 2 * MIB };

static CUmemLocation location_of(int ordinal)
{
    return (CUmemLocation){CU_MEM_LOCATION_TYPE_DEVICE, ordinal};
}

static CUresult set_access(CUdeviceptr address, int ordinal, CUmemAccess_flags flags)
{
    return cuMemSetAccess(address, CHUNK, &(CUmemAccessDesc){location_of(ordinal), flags}, 1);
}

static long long access_of(CUdeviceptr address, int ordinal)
{
    unsigned long long flags;
    CUmemLocation location = location_of(ordinal);
    MUST(cuMemGetAccess(&flags, &location, address));
    return (long long)flags;
}

static CUdeviceptr new_mapping(void)
{
    CUdeviceptr address = reserve_addresses(CHUNK);
    map_new_chunk(address, CHUNK);
    return address;
}

void access_question(char **arguments)
{
    (void)arguments;
    open_context();
    CUstream stream = new_stream();
    CUfunction total = load_store_kernel();
    CUdeviceptr address = new_mapping();
    spin(LONG_KERNEL_NS, stream);
    store(total, address, 1, stream);
    answer("withdraw-access-under-queued-work",
           set_access(address, 0, CU_MEM_ACCESS_FLAGS_PROT_READ));
    answer("synchronize-after-that", cuStreamSynchronize(stream));
}

static CUresult write_to(CUfunction total, CUdeviceptr address)
{
    store(total, address, 1, NULL);
    return cuCtxSynchronize();
}

void peer_questions(char **arguments)
{
    (void)arguments;
    CUcontext owner = open_context();
    CUcontext peer;
    int can = 0;
    if (cuDeviceCanAccessPeer(&can, 1, 0) != CUDA_SUCCESS || !can)
        unsupported("it needs a second GPU that can be a peer of the first");
    CUdeviceptr plain;
    CUdeviceptr opened = new_mapping();
    CUdeviceptr closed = new_mapping();
    MUST(cuMemAlloc_v2(&plain, CHUNK));
    MUST(cuDevicePrimaryCtxRetain(&peer, 1));
    MUST(cuCtxSetCurrent(peer));
    CUfunction total = load_store_kernel();

    MUST(set_access(opened, 1, CU_MEM_ACCESS_FLAGS_PROT_READWRITE));
    answer("owners-access-after-the-peers-is-set", access_of(opened, 0));
    answer("write-to-a-mapping-with-access", write_to(total, opened));
    uint32_t word;
    answer("copy-from-a-mapping-without-access", cuMemcpyDtoH_v2(&word, closed, sizeof word));

    answer("disable-before-enabling", cuCtxDisablePeerAccess(owner));
    answer("enable", cuCtxEnablePeerAccess(owner, 0));
    answer("enable-twice", cuCtxEnablePeerAccess(owner, 0));
    answer("write-to-plain-memory", write_to(total, plain));
    answer("access-to-a-mapping-after-enabling", access_of(closed, 1));
    answer("write-to-a-mapping-without-access", write_to(total, closed));
}
