// Reduces every form of copy and memset to the few that the protocol has.
#include <string.h>

#include "cuda.h"

struct side {
    CUmemorytype type;
    struct place place;
};

static bool is_on_host(const struct side *side)
{
    return side->type == CU_MEMORYTYPE_UNIFIED ? is_host_address(side->place.address)
                                               : side->type == CU_MEMORYTYPE_HOST;
}

// Waits for pending copies to a range of host memory, before it is accessed directly.
static int settle_host_range(const struct region *host)
{
    struct block block;
    if (!block_containing(host->place.address, &block))
        return CUDA_SUCCESS;
    return block_settle(&block, host->place.address - block.address, span(host));
}

static bool as_pinned(struct region *host)
{
    struct block block;
    if (!block_containing(host->place.address, &block) ||
        span(host) > block.bytes - (host->place.address - block.address))
        return false;
    host->place.pinned = block.id;
    host->place.address -= block.address;
    return true;
}

static int upload(CUstream stream, const struct region *to, struct region from, bool wait)
{
    if (wait || !as_pinned(&from)) {
        host_functions_await();
        TRY(settle_host_range(&from));
        return ask_upload(stream, to, &(struct bulk){from}, wait);
    }
    TRY(block_stage(stream, &from));
    return ask_copy(stream, to, &from.place, false);
}

// As with a local driver, only a copy to pinned memory can return before it is done.
static int download(CUstream stream, struct region to, const struct region *from, bool wait)
{
    if (wait || !as_pinned(&to)) {
        TRY(settle_host_range(&to));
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
    struct region to = {target.place, shape};
    struct region from = {source.place, shape};
    if (!volume(shape))
        return CUDA_SUCCESS;
    CHECK_ARGUMENT(to.place.address && from.place.address && region_fits(&to, UINT64_MAX - 1) &&
                   region_fits(&from, UINT64_MAX - 1));
    bool to_host = is_on_host(&target);
    if (is_on_host(&source))
        return to_host ? copy_on_host(stream, &to, &from) : upload(stream, &to, from, wait);
    return to_host ? download(stream, to, &from, wait) : ask_copy(stream, &to, &from.place, wait);
}

#define LINEAR(to, to_kind, from, from_kind, stream, wait)                                         \
    copy((struct side){CU_MEMORYTYPE_##to_kind, {.address = (uint64_t)to}},                        \
         (struct side){CU_MEMORYTYPE_##from_kind, {.address = (uint64_t)from}},                    \
         (struct shape){bytes, 1, 1}, stream, wait)

// Exports a synchronous copy and its Async form, each with its per-thread variant.
#define COPIES(name, async, to_kind, from_kind)                                                    \
    EXPORT_WITH_PER_THREAD(name, _ptds, (void *to, const void *from, size_t bytes),                \
                           LINEAR(to, to_kind, from, from_kind, default_stream, true))             \
    EXPORT_WITH_PER_THREAD(async, _ptsz,                                                           \
                           (void *to, const void *from, size_t bytes, CUstream stream),            \
                           LINEAR(to, to_kind, from, from_kind, OR_DEFAULT(stream), false))

COPIES(cuMemcpy, cuMemcpyAsync, UNIFIED, UNIFIED)
COPIES(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, DEVICE, HOST)
COPIES(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, HOST, DEVICE)
COPIES(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, DEVICE, DEVICE)

// The contexts are ignored, since unified addresses imply them.
#define PEERS                                                                                      \
    CUdeviceptr to, UNUSED CUcontext to_context, CUdeviceptr from, UNUSED CUcontext from_context
#define UNUSED __attribute__((unused))
EXPORT_WITH_PER_THREAD(cuMemcpyPeer, _ptds, (PEERS, size_t bytes),
                       LINEAR(to, DEVICE, from, DEVICE, default_stream, true))
EXPORT_WITH_PER_THREAD(cuMemcpyPeerAsync, _ptsz, (PEERS, size_t bytes, CUstream stream),
                       LINEAR(to, DEVICE, from, DEVICE, OR_DEFAULT(stream), false))

// One side of a copy, as CUDA_MEMCPY2D and CUDA_MEMCPY3D describe it.
struct copy_origin {
    size_t x, y, z;
    CUmemorytype type;
    const void *host;
    CUdeviceptr device;
    size_t pitch, rows;
};

static int side_at(struct copy_origin copy_origin, struct shape shape, struct side *side)
{
    if (copy_origin.type == CU_MEMORYTYPE_ARRAY)
        return UNSUPPORTED("cuMemcpy2D or cuMemcpy3D with an array");
    CHECK_ARGUMENT(copy_origin.type >= CU_MEMORYTYPE_HOST &&
                   copy_origin.type <= CU_MEMORYTYPE_UNIFIED);
    bool one_slice = shape.depth <= 1 && !copy_origin.z, one_row = one_slice && shape.height <= 1;
    CHECK_ARGUMENT((one_row && !copy_origin.y) ||
                   sat_add(copy_origin.x, shape.width) <= copy_origin.pitch);
    CHECK_ARGUMENT(one_slice || sat_add(copy_origin.y, shape.height) <= copy_origin.rows);
    uint64_t base =
        copy_origin.type == CU_MEMORYTYPE_HOST ? (uintptr_t)copy_origin.host : copy_origin.device;
    uint64_t slice = sat_mul(copy_origin.pitch, copy_origin.rows);
    uint64_t offset =
        sat_add(sat_add(sat_mul(copy_origin.z, slice), sat_mul(copy_origin.y, copy_origin.pitch)),
                copy_origin.x);
    *side = (struct side){copy_origin.type,
                          {0, base ? sat_add(base, offset) : 0, copy_origin.pitch, slice}};
    return CUDA_SUCCESS;
}

static int copy_between(struct copy_origin target, struct copy_origin source, struct shape shape,
                        CUstream stream, bool wait)
{
    struct side to;
    struct side from;
    TRY(side_at(target, shape, &to));
    TRY(side_at(source, shape, &from));
    return copy(to, from, shape, stream, wait);
}

#define COPY_ORIGIN(params, end, z, rows)                                                          \
    ((struct copy_origin){params->end##XInBytes, params->end##Y, z, params->end##MemoryType,       \
                          params->end##Host, params->end##Device, params->end##Pitch, rows})

static int copy_2d(const CUDA_MEMCPY2D *params, CUstream stream, bool wait)
{
    CHECK_ARGUMENT(params);
    return copy_between(COPY_ORIGIN(params, dst, 0, 0), COPY_ORIGIN(params, src, 0, 0),
                        (struct shape){params->WidthInBytes, params->Height, 1}, stream, wait);
}

static int copy_3d(const CUDA_MEMCPY3D *params, CUstream stream, bool wait)
{
    CHECK_ARGUMENT(params && !params->srcLOD && !params->dstLOD);
    return copy_between(COPY_ORIGIN(params, dst, params->dstZ, params->dstHeight),
                        COPY_ORIGIN(params, src, params->srcZ, params->srcHeight),
                        (struct shape){params->WidthInBytes, params->Height, params->Depth}, stream,
                        wait);
}

#define SHAPED(name, async, type, copier)                                                          \
    EXPORT_WITH_PER_THREAD(name, _ptds, (const type *params),                                      \
                           copier(params, default_stream, true))                                   \
    EXPORT_WITH_PER_THREAD(async, _ptsz, (const type *params, CUstream stream),                    \
                           copier(params, OR_DEFAULT(stream), false))

SHAPED(cuMemcpy2D_v2, cuMemcpy2DAsync_v2, CUDA_MEMCPY2D, copy_2d)
SHAPED(cuMemcpy3D_v2, cuMemcpy3DAsync_v2, CUDA_MEMCPY3D, copy_3d)
// CUDA_MEMCPY3D_PEER has the same layout, with contexts in place of the reserved fields.
SHAPED(cuMemcpy3DPeer, cuMemcpy3DPeerAsync, CUDA_MEMCPY3D, copy_3d)
EXPORT_WITH_PER_THREAD(cuMemcpy2DUnaligned_v2, _ptds, (const CUDA_MEMCPY2D *params),
                       copy_2d(params, default_stream, true))

static int fill(CUdeviceptr to, size_t pitch, unsigned value, unsigned element, size_t width,
                size_t height, CUstream stream, bool wait)
{
    struct region region = {{.address = to, .pitch = pitch}, {sat_mul(width, element), height, 1}};
    return volume(region.shape) ? ask_fill(stream, &region, value, element, wait) : CUDA_SUCCESS;
}

#define FILLS(bits)                                                                                \
    EXPORT_WITH_PER_THREAD(cuMemsetD##bits##_v2, _ptds,                                            \
                           (CUdeviceptr to, uint##bits##_t value, size_t count),                   \
                           fill(to, 0, value, sizeof value, count, 1, default_stream, true))       \
    EXPORT_WITH_PER_THREAD(cuMemsetD##bits##Async, _ptsz,                                          \
                           (CUdeviceptr to, uint##bits##_t value, size_t count, CUstream stream),  \
                           fill(to, 0, value, sizeof value, count, 1, OR_DEFAULT(stream), false))  \
    EXPORT_WITH_PER_THREAD(                                                                        \
        cuMemsetD2D##bits##_v2, _ptds, (ROWS(bits)),                                               \
        fill(to, pitch, value, sizeof value, width, height, default_stream, true))                 \
    EXPORT_WITH_PER_THREAD(                                                                        \
        cuMemsetD2D##bits##Async, _ptsz, (ROWS(bits), CUstream stream),                            \
        fill(to, pitch, value, sizeof value, width, height, OR_DEFAULT(stream), false))
#define ROWS(bits) CUdeviceptr to, size_t pitch, uint##bits##_t value, size_t width, size_t height

FILLS(8)
FILLS(16)
FILLS(32)
