// The copy and memset calls, each of which becomes work for submit_transfer.
#include "abi/cuda_volumes.h"
#include "cuda_work.h"

static CUresult copy(struct place to, struct place from, size_t bytes, CUstream stream,
                     enum sync_mode sync_mode)
{
    return submit_transfer(
        &(struct work){CU_GRAPH_NODE_TYPE_MEMCPY,
                       .copy = {.to = to, .from = from, .width = bytes, .height = 1}},
        stream, sync_mode);
}

static CUresult place_in_2d(struct place *place, const void *host, size_t x, size_t y, size_t width)
{
    CHECK_OR_FAIL(place->type != CU_MEMORYTYPE_ARRAY, NOT_SUPPORTED);
    CHECK_ARGUMENT(place->type >= CU_MEMORYTYPE_HOST && place->type <= CU_MEMORYTYPE_UNIFIED);
    CHECK_ARGUMENT(width <= place->pitch && x <= place->pitch - width);
    if (place->type == CU_MEMORYTYPE_HOST)
        place->address = (uintptr_t)host;
    place->address += y * place->pitch + x;
    return CUDA_SUCCESS;
}

static CUresult copy_2d(const CUDA_MEMCPY2D *params, CUstream stream, enum sync_mode sync_mode)
{
    TRY(check_initialized());
    CHECK_ARGUMENT(params);
    struct work work = {
        CU_GRAPH_NODE_TYPE_MEMCPY,
        .copy = {.to = {params->dstDevice, params->dstPitch, params->dstMemoryType},
                 .from = {params->srcDevice, params->srcPitch, params->srcMemoryType},
                 .width = params->WidthInBytes,
                 .height = params->Height}};
    TRY(place_in_2d(&work.copy.to, params->dstHost, params->dstXInBytes, params->dstY,
                    params->WidthInBytes));
    TRY(place_in_2d(&work.copy.from, params->srcHost, params->srcXInBytes, params->srcY,
                    params->WidthInBytes));
    return submit_transfer(&work, stream, sync_mode);
}

static CUresult set(CUdeviceptr to, uint32_t value, size_t width, size_t count, CUstream stream,
                    enum sync_mode sync_mode)
{
    TRY(check_initialized());
    CHECK_ARGUMENT(to % width == 0 && count <= SIZE_MAX / width);
    return submit_transfer(
        &(struct work){CU_GRAPH_NODE_TYPE_MEMSET,
                       .set = {.to = to, .count = count, .width = width, .value = value}},
        stream, sync_mode);
}

// 3D copies go slice by slice, and 2D memsets row by row, so a capture gets a node for each.
static CUresult copy_3d(const CUDA_MEMCPY3D *params, CUstream stream, enum sync_mode sync_mode)
{
    CHECK_ARGUMENT(params && !params->srcLOD && !params->dstLOD);
    CHECK_ARGUMENT(params->Depth <= 1 || (params->srcY + params->Height <= params->srcHeight &&
                                          params->dstY + params->Height <= params->dstHeight));
    for (size_t z = 0; z < params->Depth; z++) {
        TRY(copy_2d(&(CUDA_MEMCPY2D){params->srcXInBytes,
                                     params->srcY + (params->srcZ + z) * params->srcHeight,
                                     params->srcMemoryType, params->srcHost, params->srcDevice,
                                     params->srcArray, params->srcPitch, params->dstXInBytes,
                                     params->dstY + (params->dstZ + z) * params->dstHeight,
                                     params->dstMemoryType, params->dstHost, params->dstDevice,
                                     params->dstArray, params->dstPitch, params->WidthInBytes,
                                     params->Height},
                    stream, sync_mode));
    }
    return CUDA_SUCCESS;
}

static CUresult set_2d(CUdeviceptr to, size_t pitch, uint32_t value, size_t width, size_t count,
                       size_t height, CUstream stream)
{
    CHECK_ARGUMENT(pitch % width == 0 && count <= pitch / width);
    for (size_t row = 0; row < height; row++)
        TRY(set(to + row * pitch, value, width, count, stream, ASYNCHRONOUS));
    return CUDA_SUCCESS;
}

// Defines a synchronous copy and its Async form, each with its per-thread variant.
#define COPIES(name, async, to_type, to_memory, from_type, from_memory)                            \
    DEFINE_WITH_PER_THREAD(                                                                        \
        name, _ptds, (to_type to, from_type from, size_t bytes),                                   \
        copy(PLACE(to, to_memory), PLACE(from, from_memory), bytes, default_stream, SYNCHRONOUS))  \
    DEFINE_WITH_PER_THREAD(async, _ptsz,                                                           \
                           (to_type to, from_type from, size_t bytes, CUstream stream),            \
                           copy(PLACE(to, to_memory), PLACE(from, from_memory), bytes,             \
                                OR_DEFAULT(stream), ASYNCHRONOUS))
#define PLACE(address, memory) ((struct place){(CUdeviceptr)(address), 0, CU_MEMORYTYPE_##memory})

#define FILLS(name, async, type)                                                                   \
    DEFINE_WITH_PER_THREAD(name, _ptds, (CUdeviceptr to, type value, size_t count),                \
                           set(to, value, sizeof value, count, default_stream, SYNCHRONOUS))       \
    DEFINE_WITH_PER_THREAD(async, _ptsz,                                                           \
                           (CUdeviceptr to, type value, size_t count, CUstream stream),            \
                           set(to, value, sizeof value, count, OR_DEFAULT(stream), ASYNCHRONOUS))

COPIES(cuMemcpy, cuMemcpyAsync, CUdeviceptr, UNIFIED, CUdeviceptr, UNIFIED)
COPIES(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, CUdeviceptr, DEVICE, const void *, HOST)
COPIES(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, void *, HOST, CUdeviceptr, DEVICE)
COPIES(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, CUdeviceptr, DEVICE, CUdeviceptr, DEVICE)
FILLS(cuMemsetD8_v2, cuMemsetD8Async, unsigned char)
FILLS(cuMemsetD16_v2, cuMemsetD16Async, unsigned short)
FILLS(cuMemsetD32_v2, cuMemsetD32Async, unsigned)
DEFINE_WITH_PER_THREAD(cuMemcpy2D_v2, _ptds, (const CUDA_MEMCPY2D *params),
                       copy_2d(params, default_stream, SYNCHRONOUS))
DEFINE_WITH_PER_THREAD(cuMemcpy2DAsync_v2, _ptsz, (const CUDA_MEMCPY2D *params, CUstream stream),
                       copy_2d(params, OR_DEFAULT(stream), ASYNCHRONOUS))
DEFINE_WITH_PER_THREAD(cuMemcpy3D_v2, _ptds, (const CUDA_MEMCPY3D *params),
                       copy_3d(params, default_stream, SYNCHRONOUS))
DEFINE_WITH_PER_THREAD(cuMemcpy3DAsync_v2, _ptsz, (const CUDA_MEMCPY3D *params, CUstream stream),
                       copy_3d(params, OR_DEFAULT(stream), ASYNCHRONOUS))

#define FILLS_2D(name, type)                                                                       \
    DEFINE_WITH_PER_THREAD(                                                                        \
        name, _ptsz,                                                                               \
        (CUdeviceptr to, size_t pitch, type value, size_t count, size_t height, CUstream stream),  \
        set_2d(to, pitch, value, sizeof value, count, height, OR_DEFAULT(stream)))

FILLS_2D(cuMemsetD2D8Async, unsigned char)
FILLS_2D(cuMemsetD2D16Async, unsigned short)
FILLS_2D(cuMemsetD2D32Async, unsigned)
