// Copies and fills, with real bytes. A range must lie within one allocation, or within mappings
// that give access.
#include <string.h>

#include "abi/cuda_volumes.h"
#include "cuda_blocks.h"

// Finds the host memory behind the start of a range, and shortens the range to what lies there.
static CUresult contents_at(CUdeviceptr address, CUmemorytype type, bool writing, size_t *bytes,
                            char **contents)
{
    struct block *block = block_around(address);
    if (!block) {
        REQUIRE(address && !is_device_address(address) && type != CU_MEMORYTYPE_DEVICE);
        *contents = (char *)(uintptr_t)address;
        return CUDA_SUCCESS;
    }
    REQUIRE(type != CU_MEMORYTYPE_HOST || !is_device_address(address));
    REQUIRE(block->kind != BLOCK_GRAPH || block->graph.live);
    struct store *store = &block->store;
    size_t offset = address - block->address;
    REQUIRE(*bytes <= store->bytes - offset);
    if (block->kind == BLOCK_RESERVED) {
        const struct mapping *mapping = mapping_around(address);
        REQUIRE(mapping && mapping->access >= (writing ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                                                       : CU_MEM_ACCESS_FLAGS_PROT_READ));
        store = &mapping->physical->store;
        offset = address - mapping->address;
        if (*bytes > mapping->bytes - offset)
            *bytes = mapping->bytes - offset;
    }
    TRY(store_open(store));
    *contents = store->contents + offset;
    return CUDA_SUCCESS;
}

static CUresult copy_row(const struct place *to, const struct place *from, size_t row, size_t width)
{
    for (size_t done = 0, bytes; (bytes = width - done); done += bytes) {
        char *target, *source;
        TRY(contents_at(to->address + row * to->pitch + done, to->type, true, &bytes, &target));
        TRY(contents_at(from->address + row * from->pitch + done, from->type, false, &bytes,
                        &source));
        memmove(target, source, bytes);
    }
    return CUDA_SUCCESS;
}

static CUresult fill(CUdeviceptr to, size_t total, size_t width, uint32_t value)
{
    for (size_t done = 0, bytes; (bytes = total - done); done += bytes) {
        char *target;
        TRY(contents_at(to + done, CU_MEMORYTYPE_DEVICE, true, &bytes, &target));
        if (width == 1)
            memset(target, (int)value, bytes);
        for (size_t at = 0; width > 1 && at < bytes; at += width)
            memcpy(target + at, &value, width);
    }
    return CUDA_SUCCESS;
}

CUresult perform_copy(const struct work *work)
{
    ENTER();
    if (work->type == CU_GRAPH_NODE_TYPE_MEMSET)
        return fill(work->set.to, work->set.count * work->set.width, work->set.width,
                    work->set.value);
    for (size_t row = 0; row < work->copy.height; row++)
        TRY(copy_row(&work->copy.to, &work->copy.from, row, work->copy.width));
    return CUDA_SUCCESS;
}

enum waiting { QUEUED, AWAITED };

static CUresult transfer(const struct work *work, CUstream stream, enum waiting waiting)
{
    TRY(usable_stream(&stream));
    if (waiting == AWAITED) {
        TRY(check_not_capturing(stream));
        await_job(stream->object.context, stream->last_job);
    }
    return submit(stream, work);
}

static CUresult copy(struct place to, struct place from, size_t bytes, CUstream stream,
                     enum waiting waiting)
{
    return transfer(&(struct work){CU_GRAPH_NODE_TYPE_MEMCPY, .copy = {to, from, bytes, 1}}, stream,
                    waiting);
}

static CUresult place_in_2d(struct place *place, const void *host, size_t x, size_t y, size_t width)
{
    UNLESS(place->type != CU_MEMORYTYPE_ARRAY, NOT_SUPPORTED);
    REQUIRE(place->type >= CU_MEMORYTYPE_HOST && place->type <= CU_MEMORYTYPE_UNIFIED);
    REQUIRE(width <= place->pitch && x <= place->pitch - width);
    if (place->type == CU_MEMORYTYPE_HOST)
        place->address = (uintptr_t)host;
    place->address += y * place->pitch + x;
    return CUDA_SUCCESS;
}

static CUresult copy_2d(const CUDA_MEMCPY2D *c, CUstream stream, enum waiting waiting)
{
    TRY(check_initialized());
    REQUIRE(c);
    struct work work = {CU_GRAPH_NODE_TYPE_MEMCPY,
                        .copy = {{c->dstDevice, c->dstPitch, c->dstMemoryType},
                                 {c->srcDevice, c->srcPitch, c->srcMemoryType},
                                 c->WidthInBytes,
                                 c->Height}};
    TRY(place_in_2d(&work.copy.to, c->dstHost, c->dstXInBytes, c->dstY, c->WidthInBytes));
    TRY(place_in_2d(&work.copy.from, c->srcHost, c->srcXInBytes, c->srcY, c->WidthInBytes));
    return transfer(&work, stream, waiting);
}

static CUresult set(CUdeviceptr to, uint32_t value, size_t width, size_t count, CUstream stream,
                    enum waiting waiting)
{
    TRY(check_initialized());
    REQUIRE(to % width == 0 && count <= SIZE_MAX / width);
    return transfer(&(struct work){CU_GRAPH_NODE_TYPE_MEMSET, .set = {to, count, width, value}},
                    stream, waiting);
}

// A slice at a time, and a row at a time, so a capture gets a node for each.
static CUresult copy_3d(const CUDA_MEMCPY3D *c, CUstream stream, enum waiting waiting)
{
    REQUIRE(c && !c->srcLOD && !c->dstLOD);
    REQUIRE(c->Depth <= 1 ||
            (c->srcY + c->Height <= c->srcHeight && c->dstY + c->Height <= c->dstHeight));
    for (size_t z = 0; z < c->Depth; z++)
        TRY(copy_2d(&(CUDA_MEMCPY2D){c->srcXInBytes, c->srcY + (c->srcZ + z) * c->srcHeight,
                                     c->srcMemoryType, c->srcHost, c->srcDevice, c->srcArray,
                                     c->srcPitch, c->dstXInBytes,
                                     c->dstY + (c->dstZ + z) * c->dstHeight, c->dstMemoryType,
                                     c->dstHost, c->dstDevice, c->dstArray, c->dstPitch,
                                     c->WidthInBytes, c->Height},
                    stream, waiting));
    return CUDA_SUCCESS;
}

static CUresult set_2d(CUdeviceptr to, size_t pitch, uint32_t value, size_t width, size_t count,
                       size_t height, CUstream stream)
{
    REQUIRE(pitch % width == 0 && count <= pitch / width);
    for (size_t row = 0; row < height; row++)
        TRY(set(to + row * pitch, value, width, count, stream, QUEUED));
    return CUDA_SUCCESS;
}

// Defines a copy that waits and one that does not, each with its twin.
#define COPIES(name, async, to_type, to_memory, from_type, from_memory)                            \
    TWINS(name, _ptds, (to_type to, from_type from, size_t bytes),                                 \
          copy(PLACE(to, to_memory), PLACE(from, from_memory), bytes, null_stream, AWAITED))       \
    TWINS(async, _ptsz, (to_type to, from_type from, size_t bytes, CUstream stream),               \
          copy(PLACE(to, to_memory), PLACE(from, from_memory), bytes, ON(stream), QUEUED))
#define PLACE(address, memory) ((struct place){(CUdeviceptr)(address), 0, CU_MEMORYTYPE_##memory})

#define FILLS(name, async, type)                                                                   \
    TWINS(name, _ptds, (CUdeviceptr to, type value, size_t count),                                 \
          set(to, value, sizeof value, count, null_stream, AWAITED))                               \
    TWINS(async, _ptsz, (CUdeviceptr to, type value, size_t count, CUstream stream),               \
          set(to, value, sizeof value, count, ON(stream), QUEUED))

COPIES(cuMemcpy, cuMemcpyAsync, CUdeviceptr, UNIFIED, CUdeviceptr, UNIFIED)
COPIES(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, CUdeviceptr, DEVICE, const void *, HOST)
COPIES(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, void *, HOST, CUdeviceptr, DEVICE)
COPIES(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, CUdeviceptr, DEVICE, CUdeviceptr, DEVICE)
FILLS(cuMemsetD8_v2, cuMemsetD8Async, unsigned char)
FILLS(cuMemsetD16_v2, cuMemsetD16Async, unsigned short)
FILLS(cuMemsetD32_v2, cuMemsetD32Async, unsigned)
TWINS(cuMemcpy2D_v2, _ptds, (const CUDA_MEMCPY2D *c), copy_2d(c, null_stream, AWAITED))
TWINS(cuMemcpy2DAsync_v2, _ptsz, (const CUDA_MEMCPY2D *c, CUstream stream),
      copy_2d(c, ON(stream), QUEUED))
TWINS(cuMemcpy3D_v2, _ptds, (const CUDA_MEMCPY3D *c), copy_3d(c, null_stream, AWAITED))
TWINS(cuMemcpy3DAsync_v2, _ptsz, (const CUDA_MEMCPY3D *c, CUstream stream),
      copy_3d(c, ON(stream), QUEUED))

#define FILLS_2D(name, type)                                                                       \
    TWINS(                                                                                         \
        name, _ptsz,                                                                               \
        (CUdeviceptr to, size_t pitch, type value, size_t count, size_t height, CUstream stream),  \
        set_2d(to, pitch, value, sizeof value, count, height, ON(stream)))

FILLS_2D(cuMemsetD2D8Async, unsigned char)
FILLS_2D(cuMemsetD2D16Async, unsigned short)
FILLS_2D(cuMemsetD2D32Async, unsigned)
