// Pools, mapped memory, arrays, and sharing between processes.
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cases.h"

static CUmemoryPool new_pool(CUmemAllocationType type, CUmemLocationType where, int id)
{
    CUmemoryPool pool;
    OK(cuMemPoolCreate(&pool, &(CUmemPoolProps){.allocType = type, .location = {where, id}}));
    return pool;
}

CASE(pools_keep_freed_memory_until_told)
{
    CUmemoryPool pool;
    CUdeviceptr small, large;
    OK(cuDeviceGetDefaultMemPool(&pool, 0));
    FAILS(INVALID_VALUE, cuMemPoolDestroy(pool));
    OK(cuMemAllocAsync(&small, 1, NULL));
    OK(cuMemAllocAsync_ptsz(&large, 128 * MiB, NULL));
    OK(cuMemFree_v2(large));
    HELD(160 * MiB);
    OK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &(uint64_t){96 * MiB}));
    OK(cuStreamSynchronize(NULL));
    HELD(96 * MiB);
    OK(cuMemPoolTrimTo(pool, 0));
    HELD(32 * MiB);
    OK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &(uint64_t){UINT64_MAX}));
    OK(cuMemFreeAsync(small, NULL) || cuCtxSynchronize());
    HELD(32 * MiB);
    FAILS(OUT_OF_MEMORY, cuMemAllocAsync(&large, 80 * GiB, NULL));
}

CASE(pools_count_where_they_are)
{
    CUdeviceptr first, second;
    CUmemoryPool pool = new_pool(CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_LOCATION_TYPE_DEVICE, 1);
    FAILS(INVALID_VALUE, cuDeviceSetMemPool(0, pool));
    OK(cuMemAllocFromPoolAsync(&first, 64 * MiB, pool, NULL));
    OK(cuMemAllocFromPoolAsync(&second, 1, pool, NULL));
    OK(cuMemPoolDestroy(pool));
    FAILS(INVALID_VALUE, cuMemPoolTrimTo(pool, 0));
    OK(cuMemFreeAsync(first, NULL) || cuCtxSynchronize());
    EQUAL(used_on(1), 96 * MiB);
    OK(cuMemFreeAsync(second, NULL));
    EQUAL(used_on(1), 0);

    pool = new_pool(CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_LOCATION_TYPE_HOST, 0);
    OK(cuMemAllocFromPoolAsync(&first, GiB, pool, NULL));
    HELD(0);
    pool = new_pool(CU_MEM_ALLOCATION_TYPE_MANAGED, CU_MEM_LOCATION_TYPE_NONE, 0);
    OK(cuMemAllocFromPoolAsync(&second, GiB, pool, NULL));
    *(char *)first = *(char *)second;
    HELD(GiB);
    EQUAL(listed(), CONTEXT);
}

static CUresult give_access(CUdeviceptr pointer, size_t bytes)
{
    CUmemAccessDesc access = {on_device(0).location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return cuMemSetAccess(pointer, bytes, &access, 1);
}

CASE(mapped_memory_lasts_until_its_last_reference)
{
    CUmemAllocationProp properties = on_device(0);
    CUmemGenericAllocationHandle first, second, again;
    CUdeviceptr range;
    char back[4];
    FAILS(INVALID_VALUE, cuMemCreate(&first, MiB, &properties, 0));
    OK(cuMemAddressReserve(&range, 1024 * GiB, 0, 0, 0));
    OK(cuMemCreate(&first, 4 * MiB, &properties, 0) ||
       cuMemCreate(&second, 2 * MiB, &properties, 0));
    OK(cuMemMap(range, 4 * MiB, 0, first, 0));
    FAILS(INVALID_VALUE, cuMemMap(range + 2 * MiB, 2 * MiB, 0, second, 0));
    FAILS(INVALID_VALUE, cuMemMap(range + 4 * MiB, 4 * MiB, 0, second, 0));
    OK(cuMemMap(range + 4 * MiB, 2 * MiB, 0, second, 0));
    FAILS(INVALID_VALUE, cuMemcpyHtoD_v2(range, "abc", 4));
    OK(give_access(range, 6 * MiB));
    OK(cuMemcpyHtoD_v2(range + 4 * MiB - 2, "abc", 4) || cuMemcpyDtoH_v2(back, range + 4 * MiB, 2));
    OK(strcmp(back, "c"));

    OK(cuMemRelease(first) || cuMemRelease(second));
    FAILS(INVALID_VALUE, cuMemRelease(first));
    OK(cuMemRetainAllocationHandle(&again, (void *)(range + 5 * MiB)));
    EQUAL(again, second);
    FAILS(INVALID_VALUE, cuMemUnmap(range, 2 * MiB));
    FAILS(INVALID_VALUE, cuMemFree_v2(range));
    FAILS(INVALID_VALUE, cuMemAddressFree(range, 1024 * GiB));
    HELD(6 * MiB);
    OK(cuMemUnmap(range, 6 * MiB));
    HELD(2 * MiB);
    OK(cuMemRelease(again) || cuMemAddressFree(range, 1024 * GiB));

    properties.location.type = CU_MEM_LOCATION_TYPE_HOST_NUMA;
    OK(cuMemCreate(&first, GiB, &properties, 0));
    HELD(0);
    properties = on_device(1);
    OK(cuCtxSetCurrent(NULL) || cuMemCreate(&second, GiB, &properties, 0));
    EQUAL(used_on(1), GiB);
}

#define SHAPE(w, h, d, flags) (&(CUDA_ARRAY3D_DESCRIPTOR){w, h, d, CU_AD_FORMAT_HALF, 2, flags})

CASE(arrays_count_their_elements)
{
    CUarray array;
    CUmipmappedArray mipmap;
    FAILS(INVALID_VALUE, cuArray3DCreate_v2(&array, SHAPE(8, 0, 8, 0)));
    FAILS(INVALID_VALUE, cuArray3DCreate_v2(&array, SHAPE(8, 4, 6, CUDA_ARRAY3D_CUBEMAP)));
    FAILS(INVALID_VALUE, cuArray3DCreate_v2(&array, SHAPE(1 << 20, 1, 0, 0)));
    FAILS(OUT_OF_MEMORY, cuArray3DCreate_v2(&array, SHAPE(16384, 16384, 16384, 0)));
    OK(cuArray3DCreate_v2(&array, SHAPE(10, 0, 0, 0)));
    HELD(4 * 10);
    OK(cuArrayDestroy(array));
    FAILS(INVALID_HANDLE, cuArrayDestroy(array));
    OK(cuMipmappedArrayCreate(&mipmap, SHAPE(8, 2, 4, 0), 99));
    HELD(4 * (64 + 8 + 2 + 1));
    OK(cuMipmappedArrayDestroy(mipmap));
    OK(cuMipmappedArrayCreate(&mipmap, SHAPE(8, 8, 3, CUDA_ARRAY3D_LAYERED), 2));
    HELD(4 * 3 * (64 + 16));
}

CASE(unbacked_arrays_hold_what_is_mapped_into_them)
{
    CUarray deferred, sparse;
    CUmemAllocationProp properties = on_device(0);
    CUarrayMapInfo map = {.memOperationType = CU_MEM_OPERATION_TYPE_MAP, .deviceBitMask = 1};
    OK(cuArray3DCreate_v2(&deferred, SHAPE(512, 512, 0, CUDA_ARRAY3D_DEFERRED_MAPPING)));
    OK(cuArray3DCreate_v2(&sparse, SHAPE(4096, 4096, 0, CUDA_ARRAY3D_SPARSE)));
    map.resource = deferred;
    OK(cuMemCreate(&map.memHandle, 2 * MiB, &properties, 0));
    FAILS(INVALID_VALUE, cuMemMapArrayAsync(&map, 1, NULL));
    properties.allocFlags[2] = CU_MEM_CREATE_USAGE_TILE_POOL;
    OK(cuMemRelease(map.memHandle) || cuMemCreate(&map.memHandle, 2 * MiB, &properties, 0));
    OK(cuMemMapArrayAsync(&map, 1, NULL));
    map.resource = sparse;
    memcpy(map.subresource, (unsigned[]){0, 0, 128, 0, 0, 128, 128, 1}, sizeof map.subresource);
    OK(cuMemMapArrayAsync(&map, 1, NULL) || cuMemRelease(map.memHandle));
    OK(cuArrayDestroy(deferred));

    map.memOperationType = CU_MEM_OPERATION_TYPE_UNMAP;
    map.memHandle = 0;
    memcpy(map.subresource, (unsigned[]){0, 0, 0, 0, 0, 128, 128, 1}, sizeof map.subresource);
    OK(cuMemMapArrayAsync(&map, 1, NULL));
    HELD(2 * MiB);
    memcpy(map.subresource, (unsigned[]){0, 0, 0, 0, 0, 256, 128, 1}, sizeof map.subresource);
    OK(cuMemMapArrayAsync(&map, 1, NULL));
    HELD(0);
}

struct offer {
    int fd;
    CUipcMemHandle ipc;
};

static CUdeviceptr map_whole(CUmemGenericAllocationHandle handle)
{
    CUdeviceptr range;
    OK(cuMemAddressReserve(&range, GiB, 0, 0, 0) || cuMemMap(range, GiB, 0, handle, 0));
    OK(give_access(range, GiB) || cuMemRelease(handle));
    return range;
}

CASE_ON(NULL, importer)
{
    struct offer offer;
    CUmemGenericAllocationHandle handle;
    CUdeviceptr opened;
    EQUAL(read(0, &offer, sizeof offer), sizeof offer);
    OK(cuMemImportFromShareableHandle(&handle, (void *)(intptr_t)offer.fd,
                                      CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
    OK(close(offer.fd));
    OK(cuIpcOpenMemHandle_v2(&opened, offer.ipc, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    FAILS(INVALID_VALUE, cuMemFree_v2(opened));
    OK(cuMemcpyDtoD_v2(map_whole(handle), opened, 4) || cuIpcCloseMemHandle(opened));
    EQUAL(listed(), CONTEXT);
    EQUAL(write(0, "", 1), 1);
    EQUAL(read(0, &offer, 1), 0);
}

CASE(shared_memory_counts_once_and_outlasts_its_creator)
{
    const CUmemAllocationHandleType by_fd = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    CUmemAllocationProp properties = on_device(0);
    CUmemGenericAllocationHandle handle;
    CUdeviceptr plain, range;
    struct offer offer = {0};
    char back[4];
    int pid;
    OK(cuMemCreate(&handle, GiB, &properties, 0));
    FAILS(INVALID_VALUE, cuMemExportToShareableHandle(&offer.fd, handle, by_fd, 0));
    properties.requestedHandleTypes = by_fd;
    OK(cuMemRelease(handle) || cuMemCreate(&handle, GiB, &properties, 0));
    OK(cuMemExportToShareableHandle(&offer.fd, handle, by_fd, 0) || fcntl(offer.fd, F_SETFD, 0));
    range = map_whole(handle);
    OK(cuMemAlloc_v2(&plain, 4) || cuMemcpyHtoD_v2(plain, "abc", 4));
    OK(cuIpcGetMemHandle(&offer.ipc, plain));
    FAILS(INVALID_CONTEXT, cuIpcOpenMemHandle_v2(&plain, offer.ipc, 1));

    int peer = start_peer("importer", &pid);
    EQUAL(write(peer, &offer, sizeof offer), sizeof offer);
    EQUAL(read(peer, back, 1), 1);
    OK(cuMemcpyDtoH_v2(back, range, 4) || strcmp(back, "abc"));
    OK(cuMemFree_v2(plain) || close(offer.fd));
    HELD(CONTEXT + GiB);
    EQUAL(listed(), CONTEXT + GiB);
    OK(cuMemUnmap(range, GiB));
    HELD(CONTEXT + GiB);
    EQUAL(listed(), CONTEXT);
    OK(kill(pid, SIGKILL));
    EQUAL(waitpid(pid, NULL, 0), pid);
    HELD(0);
}
