// Every form of copy and fill, as the few that the protocol has.
#include <string.h>
#include <sys/mman.h>

#include "cuda.h"

struct side {
    CUmemorytype type;
    struct place place;
};

// An address of no stated kind is the host's if this process has it mapped.
static bool is_on_host(const struct side *side)
{
    if (side->type != CU_MEMORYTYPE_UNIFIED)
        return side->type == CU_MEMORYTYPE_HOST;
    // The kernel of arm64 would ignore the top byte.
    uint64_t page = side->place.address & -(uint64_t)getpagesize();
    return page >> 56 == 0 && mincore((void *)page, 1, &(unsigned char){0}) == 0;
}

// Waits for the copies that are on their way to host memory, before it is used directly.
static int settle(const struct region *host)
{
    struct block block;
    if (!block_around(host->place.address, &block))
        return CUDA_SUCCESS;
    return block_settle(&block, host->place.address - block.address, span(host));
}

static bool as_pinned(struct region *host)
{
    struct block block;
    if (!block_around(host->place.address, &block) ||
        span(host) > block.bytes - (host->place.address - block.address))
        return false;
    host->place.pinned = block.id;
    host->place.address -= block.address;
    return true;
}

static int upload(CUstream stream, const struct region *to, struct region from, bool wait)
{
    if (wait || !as_pinned(&from)) {
        TRY(settle(&from));
        return ask_upload(stream, to, &(struct bulk){from}, wait);
    }
    TRY(block_stage(stream, &from));
    return ask_copy(stream, to, &from.place, false);
}

// As with a local driver, only a copy to pinned memory can return before it is done.
static int download(CUstream stream, struct region to, const struct region *from, bool wait)
{
    if (wait || !as_pinned(&to)) {
        TRY(settle(&to));
        return ask_download(stream, from, &(struct bulk){to});
    }
    TRY(ask_copy(stream, &to, &from->place, false));
    return block_expect(stream, &to);
}

static int copy_on_host(CUstream stream, const struct region *to, const struct region *from)
{
    TRY(ask_cuStreamSynchronize(stream));
    for (uint64_t row = 0; row < to->shape.height * to->shape.depth; row++)
        memmove((void *)row_address(to, row), (void *)row_address(from, row), to->shape.width);
    return CUDA_SUCCESS;
}

static int copy(struct side target, struct side source, struct shape shape, CUstream stream,
                bool wait)
{
    struct region to = {target.place, shape}, from = {source.place, shape};
    if (!volume(shape))
        return CUDA_SUCCESS;
    REQUIRE(to.place.address && from.place.address && lies_within(&to, UINT64_MAX - 1) &&
            lies_within(&from, UINT64_MAX - 1));
    bool to_host = is_on_host(&target);
    if (is_on_host(&source))
        return to_host ? copy_on_host(stream, &to, &from) : upload(stream, &to, from, wait);
    return to_host ? download(stream, to, &from, wait) : ask_copy(stream, &to, &from.place, wait);
}

#define LINEAR(to, to_kind, from, from_kind, stream, wait)                                         \
    copy((struct side){CU_MEMORYTYPE_##to_kind, {.address = (uint64_t)to}},                        \
         (struct side){CU_MEMORYTYPE_##from_kind, {.address = (uint64_t)from}},                    \
         (struct shape){bytes, 1, 1}, stream, wait)

// Exports a copy that waits and one that does not, each with its twin.
#define COPIES(name, async, to_kind, from_kind)                                                    \
    EXPORT_TWINS(name, _ptds, (void *to, const void *from, size_t bytes),                          \
                 LINEAR(to, to_kind, from, from_kind, default_stream, true))                       \
    EXPORT_TWINS(async, _ptsz, (void *to, const void *from, size_t bytes, CUstream stream),        \
                 LINEAR(to, to_kind, from, from_kind, ON(stream), false))

COPIES(cuMemcpy, cuMemcpyAsync, UNIFIED, UNIFIED)
COPIES(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, DEVICE, HOST)
COPIES(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, HOST, DEVICE)
COPIES(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, DEVICE, DEVICE)

// An address tells its context.
#define PEERS CUdeviceptr to, UNUSED CUcontext its, CUdeviceptr from, UNUSED CUcontext other
#define UNUSED __attribute__((unused))
EXPORT_TWINS(cuMemcpyPeer, _ptds, (PEERS, size_t bytes),
             LINEAR(to, DEVICE, from, DEVICE, default_stream, true))
EXPORT_TWINS(cuMemcpyPeerAsync, _ptsz, (PEERS, size_t bytes, CUstream stream),
             LINEAR(to, DEVICE, from, DEVICE, ON(stream), false))

// A side as the structures describe it.
struct corner {
    size_t x, y, z;
    CUmemorytype type;
    const void *host;
    CUdeviceptr device;
    size_t pitch, rows;
};

static int side_at(struct corner corner, struct shape shape, struct side *side)
{
    if (corner.type == CU_MEMORYTYPE_ARRAY)
        return UNSUPPORTED("cuMemcpy2D or cuMemcpy3D with an array");
    REQUIRE(corner.type >= CU_MEMORYTYPE_HOST && corner.type <= CU_MEMORYTYPE_UNIFIED);
    bool one_slice = shape.depth <= 1 && !corner.z, one_row = one_slice && shape.height <= 1;
    REQUIRE((one_row && !corner.y) || sat_add(corner.x, shape.width) <= corner.pitch);
    REQUIRE(one_slice || sat_add(corner.y, shape.height) <= corner.rows);
    uint64_t base = corner.type == CU_MEMORYTYPE_HOST ? (uintptr_t)corner.host : corner.device;
    uint64_t slice = sat_mul(corner.pitch, corner.rows);
    uint64_t offset =
        sat_add(sat_add(sat_mul(corner.z, slice), sat_mul(corner.y, corner.pitch)), corner.x);
    *side = (struct side){corner.type, {0, base ? sat_add(base, offset) : 0, corner.pitch, slice}};
    return CUDA_SUCCESS;
}

static int copy_between(struct corner target, struct corner source, struct shape shape,
                        CUstream stream, bool wait)
{
    struct side to, from;
    TRY(side_at(target, shape, &to));
    TRY(side_at(source, shape, &from));
    return copy(to, from, shape, stream, wait);
}

#define CORNER(c, end, z, rows)                                                                    \
    ((struct corner){c->end##XInBytes, c->end##Y, z, c->end##MemoryType, c->end##Host,             \
                     c->end##Device, c->end##Pitch, rows})

static int copy_2d(const CUDA_MEMCPY2D *c, CUstream stream, bool wait)
{
    REQUIRE(c);
    return copy_between(CORNER(c, dst, 0, 0), CORNER(c, src, 0, 0),
                        (struct shape){c->WidthInBytes, c->Height, 1}, stream, wait);
}

static int copy_3d(const CUDA_MEMCPY3D *c, CUstream stream, bool wait)
{
    REQUIRE(c && !c->srcLOD && !c->dstLOD);
    return copy_between(CORNER(c, dst, c->dstZ, c->dstHeight),
                        CORNER(c, src, c->srcZ, c->srcHeight),
                        (struct shape){c->WidthInBytes, c->Height, c->Depth}, stream, wait);
}

#define SHAPED(name, async, type, copier)                                                          \
    EXPORT_TWINS(name, _ptds, (const type *c), copier(c, default_stream, true))                    \
    EXPORT_TWINS(async, _ptsz, (const type *c, CUstream stream), copier(c, ON(stream), false))

SHAPED(cuMemcpy2D_v2, cuMemcpy2DAsync_v2, CUDA_MEMCPY2D, copy_2d)
SHAPED(cuMemcpy3D_v2, cuMemcpy3DAsync_v2, CUDA_MEMCPY3D, copy_3d)
// Its structure has contexts where this one has reserved fields.
SHAPED(cuMemcpy3DPeer, cuMemcpy3DPeerAsync, CUDA_MEMCPY3D, copy_3d)
EXPORT_TWINS(cuMemcpy2DUnaligned_v2, _ptds, (const CUDA_MEMCPY2D *c),
             copy_2d(c, default_stream, true))

static int fill(CUdeviceptr to, size_t pitch, unsigned value, unsigned element, size_t width,
                size_t height, CUstream stream, bool wait)
{
    struct region region = {{.address = to, .pitch = pitch}, {sat_mul(width, element), height, 1}};
    return volume(region.shape) ? ask_fill(stream, &region, value, element, wait) : CUDA_SUCCESS;
}

#define FILLS(bits)                                                                                \
    EXPORT_TWINS(cuMemsetD##bits##_v2, _ptds,                                                      \
                 (CUdeviceptr to, uint##bits##_t value, size_t count),                             \
                 fill(to, 0, value, sizeof value, count, 1, default_stream, true))                 \
    EXPORT_TWINS(cuMemsetD##bits##Async, _ptsz,                                                    \
                 (CUdeviceptr to, uint##bits##_t value, size_t count, CUstream stream),            \
                 fill(to, 0, value, sizeof value, count, 1, ON(stream), false))                    \
    EXPORT_TWINS(cuMemsetD2D##bits##_v2, _ptds, (ROWS(bits)),                                      \
                 fill(to, pitch, value, sizeof value, width, height, default_stream, true))        \
    EXPORT_TWINS(cuMemsetD2D##bits##Async, _ptsz, (ROWS(bits), CUstream stream),                   \
                 fill(to, pitch, value, sizeof value, width, height, ON(stream), false))
#define ROWS(bits) CUdeviceptr to, size_t pitch, uint##bits##_t value, size_t width, size_t height

FILLS(8)
FILLS(16)
FILLS(32)
