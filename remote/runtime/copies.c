// Copies and memsets. A synchronous copy is one on the default stream that then waits for it,
// unless both of its ends are on the device.
#include "abi/cuda_volumes.h"
#include "runtime.h"
#include "util.h"

#define DEVICE(pointer) ((CUdeviceptr)(pointer))

// Where a copy is queued, and whether the call waits for it.
struct timing {
    CUstream stream;
    bool waits;
};

#define SYNCHRONOUS ((struct timing){default_stream, true})
#define ON(stream) ((struct timing){OR_DEFAULT(stream), false})

static cudaError_t finish(struct timing timing, int kind)
{
    return timing.waits && kind != cudaMemcpyDeviceToDevice ? cuStreamSynchronize(timing.stream)
                                                            : CUDA_SUCCESS;
}

static cudaError_t queue_copy(void *to, const void *from, size_t bytes, int kind, CUstream stream)
{
    switch (kind) {
    case cudaMemcpyHostToDevice:
        return cuMemcpyHtoDAsync_v2(DEVICE(to), from, bytes, stream);
    case cudaMemcpyDeviceToHost:
        return cuMemcpyDtoHAsync_v2(to, DEVICE(from), bytes, stream);
    case cudaMemcpyDeviceToDevice:
        return cuMemcpyDtoDAsync_v2(DEVICE(to), DEVICE(from), bytes, stream);
    default:
        return cuMemcpyAsync(DEVICE(to), DEVICE(from), bytes, stream);
    }
}

static cudaError_t copy(void *to, const void *from, size_t bytes, int kind, struct timing timing)
{
    REQUIRE((unsigned)kind <= cudaMemcpyDefault, InvalidMemcpyDirection);
    if (!bytes)
        return cudaSuccess;
    TRY(queue_copy(to, from, bytes, kind, timing.stream));
    return finish(timing, kind);
}

#define LINEAR void *to, const void *from, size_t bytes, int kind
STREAM_API(cudaMemcpy, _ptds, (LINEAR), IN_CONTEXT(copy(to, from, bytes, kind, SYNCHRONOUS)))
STREAM_API(cudaMemcpyAsync, _ptsz, (LINEAR, CUstream stream),
           IN_CONTEXT(copy(to, from, bytes, kind, ON(stream))))

// Unified addresses imply their devices, so those are only checked.
static cudaError_t copy_to_peer(void *to, int to_device, const void *from, int from_device,
                                size_t bytes, CUstream stream)
{
    TRY(check_device(to_device));
    TRY(check_device(from_device));
    return copy(to, from, bytes, cudaMemcpyDeviceToDevice, (struct timing){stream, false});
}

#define PEERS void *to, int to_device, const void *from, int from_device, size_t bytes
API(cudaMemcpyPeer, (PEERS),
    IN_CONTEXT(copy_to_peer(to, to_device, from, from_device, bytes, NULL)))
API(cudaMemcpyPeerAsync, (PEERS, CUstream stream),
    IN_CONTEXT(copy_to_peer(to, to_device, from, from_device, bytes, stream)))

// ---- Symbols ----

// `other` is the end of the copy that is not the symbol, and `host_kind` the direction if that is
// on the host.
static cudaError_t copy_symbol(const void *symbol, size_t offset, void *other, size_t bytes,
                               int kind, int host_kind, struct timing timing)
{
    struct variable variable;
    TRY(find_variable(symbol, &variable));
    REQUIRE(sat_add(offset, bytes) <= variable.bytes, InvalidValue);
    REQUIRE(kind == host_kind || kind == cudaMemcpyDeviceToDevice || kind == cudaMemcpyDefault,
            InvalidMemcpyDirection);
    void *address = (void *)(variable.address + offset);
    return host_kind == cudaMemcpyHostToDevice ? copy(address, other, bytes, kind, timing)
                                               : copy(other, address, bytes, kind, timing);
}

#define TO_SYMBOL const void *symbol, const void *other, size_t bytes, size_t offset, int kind
#define FROM_SYMBOL void *other, const void *symbol, size_t bytes, size_t offset, int kind
#define COPY_SYMBOL(direction, timing)                                                             \
    copy_symbol(symbol, offset, (void *)other, bytes, kind, cudaMemcpy##direction, timing)
STREAM_API(cudaMemcpyToSymbol, _ptds, (TO_SYMBOL), COPY_SYMBOL(HostToDevice, SYNCHRONOUS))
STREAM_API(cudaMemcpyToSymbolAsync, _ptsz, (TO_SYMBOL, CUstream stream),
           COPY_SYMBOL(HostToDevice, ON(stream)))
STREAM_API(cudaMemcpyFromSymbol, _ptds, (FROM_SYMBOL), COPY_SYMBOL(DeviceToHost, SYNCHRONOUS))
STREAM_API(cudaMemcpyFromSymbolAsync, _ptsz, (FROM_SYMBOL, CUstream stream),
           COPY_SYMBOL(DeviceToHost, ON(stream)))

// ---- Two and three dimensions ----

static CUmemorytype type_of_end(int kind, bool is_source)
{
    int host_kind = is_source ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost;
    if (kind == cudaMemcpyDefault)
        return CU_MEMORYTYPE_UNIFIED;
    return kind == cudaMemcpyHostToHost || kind == host_kind ? CU_MEMORYTYPE_HOST
                                                             : CU_MEMORYTYPE_DEVICE;
}

static cudaError_t copy_2d(void *to, size_t to_pitch, const void *from, size_t from_pitch,
                           size_t width, size_t height, int kind, struct timing timing)
{
    if (height <= 1)
        return copy(to, from, width * height, kind, timing);
    REQUIRE((unsigned)kind <= cudaMemcpyDefault, InvalidMemcpyDirection);
    REQUIRE(width <= to_pitch && width <= from_pitch, InvalidPitchValue);
    if (!width)
        return cudaSuccess;
    CUDA_MEMCPY2D described = {.srcMemoryType = type_of_end(kind, true),
                               .srcHost = from,
                               .srcDevice = DEVICE(from),
                               .srcPitch = from_pitch,
                               .dstMemoryType = type_of_end(kind, false),
                               .dstHost = to,
                               .dstDevice = DEVICE(to),
                               .dstPitch = to_pitch,
                               .WidthInBytes = width,
                               .Height = height};
    TRY(cuMemcpy2DAsync_v2(&described, timing.stream));
    return finish(timing, kind);
}

#define ROWS                                                                                       \
    void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width, size_t height,   \
        int kind
STREAM_API(cudaMemcpy2D, _ptds, (ROWS),
           IN_CONTEXT(copy_2d(to, to_pitch, from, from_pitch, width, height, kind, SYNCHRONOUS)))
STREAM_API(cudaMemcpy2DAsync, _ptsz, (ROWS, CUstream stream),
           IN_CONTEXT(copy_2d(to, to_pitch, from, from_pitch, width, height, kind, ON(stream))))

static cudaError_t copy_3d(const struct cudaMemcpy3DParms *copied, struct timing timing)
{
    REQUIRE(copied, InvalidValue);
    if (copied->srcArray || copied->dstArray)
        return UNSUPPORTED("cudaMemcpy3D with an array");
    REQUIRE((unsigned)copied->kind <= cudaMemcpyDefault, InvalidMemcpyDirection);
    struct cudaExtent extent = copied->extent;
    if (!extent.width || !extent.height || !extent.depth)
        return cudaSuccess;
    CUDA_MEMCPY3D described = {.srcXInBytes = copied->srcPos.x,
                               .srcY = copied->srcPos.y,
                               .srcZ = copied->srcPos.z,
                               .srcMemoryType = type_of_end(copied->kind, true),
                               .srcHost = copied->srcPtr.ptr,
                               .srcDevice = DEVICE(copied->srcPtr.ptr),
                               .srcPitch = copied->srcPtr.pitch,
                               .srcHeight = copied->srcPtr.ysize,
                               .dstXInBytes = copied->dstPos.x,
                               .dstY = copied->dstPos.y,
                               .dstZ = copied->dstPos.z,
                               .dstMemoryType = type_of_end(copied->kind, false),
                               .dstHost = copied->dstPtr.ptr,
                               .dstDevice = DEVICE(copied->dstPtr.ptr),
                               .dstPitch = copied->dstPtr.pitch,
                               .dstHeight = copied->dstPtr.ysize,
                               .WidthInBytes = extent.width,
                               .Height = extent.height,
                               .Depth = extent.depth};
    TRY(cuMemcpy3DAsync_v2(&described, timing.stream));
    return finish(timing, copied->kind);
}

static cudaError_t copy_3d_to_peer(const struct cudaMemcpy3DPeerParms *copied, struct timing timing)
{
    REQUIRE(copied, InvalidValue);
    TRY(check_device(copied->srcDevice));
    TRY(check_device(copied->dstDevice));
    return copy_3d(&(struct cudaMemcpy3DParms){copied->srcArray, copied->srcPos, copied->srcPtr,
                                               copied->dstArray, copied->dstPos, copied->dstPtr,
                                               copied->extent, cudaMemcpyDeviceToDevice},
                   timing);
}

STREAM_API(cudaMemcpy3D, _ptds, (const struct cudaMemcpy3DParms *copied),
           IN_CONTEXT(copy_3d(copied, SYNCHRONOUS)))
STREAM_API(cudaMemcpy3DAsync, _ptsz, (const struct cudaMemcpy3DParms *copied, CUstream stream),
           IN_CONTEXT(copy_3d(copied, ON(stream))))
STREAM_API(cudaMemcpy3DPeer, _ptds, (const struct cudaMemcpy3DPeerParms *copied),
           IN_CONTEXT(copy_3d_to_peer(copied, SYNCHRONOUS)))
STREAM_API(cudaMemcpy3DPeerAsync, _ptsz,
           (const struct cudaMemcpy3DPeerParms *copied, CUstream stream),
           IN_CONTEXT(copy_3d_to_peer(copied, ON(stream))))

// ---- Memsets, none of which waits ----

static cudaError_t fill(void *to, size_t pitch, int value, size_t width, size_t height,
                        CUstream stream)
{
    if (!width || !height)
        return cudaSuccess;
    return height == 1
               ? cuMemsetD8Async(DEVICE(to), (uint8_t)value, width, stream)
               : cuMemsetD2D8Async(DEVICE(to), pitch, (uint8_t)value, width, height, stream);
}

STREAM_API(cudaMemset, _ptds, (void *to, int value, size_t bytes),
           IN_CONTEXT(fill(to, bytes, value, bytes, 1, default_stream)))
STREAM_API(cudaMemsetAsync, _ptsz, (void *to, int value, size_t bytes, CUstream stream),
           IN_CONTEXT(fill(to, bytes, value, bytes, 1, OR_DEFAULT(stream))))
STREAM_API(cudaMemset2D, _ptds, (void *to, size_t pitch, int value, size_t width, size_t height),
           IN_CONTEXT(fill(to, pitch, value, width, height, default_stream)))
STREAM_API(cudaMemset2DAsync, _ptsz,
           (void *to, size_t pitch, int value, size_t width, size_t height, CUstream stream),
           IN_CONTEXT(fill(to, pitch, value, width, height, OR_DEFAULT(stream))))
