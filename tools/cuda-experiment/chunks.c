// Chunks of physical memory on device 0.
#include "experiment.h"

CUmemAllocationProp chunk_properties(void)
{
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
}

CUmemGenericAllocationHandle create_chunk(size_t bytes)
{
    CUmemAllocationProp properties = chunk_properties();
    CUmemGenericAllocationHandle chunk;
    MUST(cuMemCreate(&chunk, bytes, &properties, 0));
    return chunk;
}

CUdeviceptr reserve_addresses(size_t bytes)
{
    CUdeviceptr address;
    MUST(cuMemAddressReserve(&address, bytes, 0, 0, 0));
    return address;
}

CUresult allow_access(CUdeviceptr address, size_t bytes)
{
    CUmemAccessDesc access = {chunk_properties().location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return cuMemSetAccess(address, bytes, &access, 1);
}

void map_new_chunk(CUdeviceptr address, size_t bytes)
{
    CUmemGenericAllocationHandle chunk = create_chunk(bytes);
    MUST(cuMemMap(address, bytes, 0, chunk, 0));
    MUST(allow_access(address, bytes));
    MUST(cuMemRelease(chunk));
}
