// Copies and memsets.
#include "log.h"
#include "session.h"

static int check_on_device(const struct region *region)
{
    CHECK_ARGUMENT(!region->place.pinned && rows_are_disjoint(region) && volume(region->shape));
    return check_device_range(region->place.address, span(region));
}

// One side of a copy that has been checked.
struct side {
    CUmemorytype type;
    uint64_t address, pitch;
};

static int copy_rows(struct side to, struct side from, uint64_t width, uint64_t height,
                     CUstream stream)
{
    if (height > 1 && (to.pitch != width || from.pitch != width)) {
        CUDA_MEMCPY2D copy = {.srcMemoryType = from.type,
                              .srcHost = (void *)from.address,
                              .srcDevice = from.address,
                              .srcPitch = from.pitch,
                              .dstMemoryType = to.type,
                              .dstHost = (void *)to.address,
                              .dstDevice = to.address,
                              .dstPitch = to.pitch,
                              .WidthInBytes = width,
                              .Height = height};
        return DRIVER_CALL(cuMemcpy2DAsync_v2, &copy, stream);
    }
    size_t bytes = width * height;
    if (from.type == CU_MEMORYTYPE_HOST)
        return DRIVER_CALL(cuMemcpyHtoDAsync_v2, to.address, (void *)from.address, bytes, stream);
    if (to.type == CU_MEMORYTYPE_HOST)
        return DRIVER_CALL(cuMemcpyDtoHAsync_v2, (void *)to.address, from.address, bytes, stream);
    return DRIVER_CALL(cuMemcpyDtoDAsync_v2, to.address, from.address, bytes, stream);
}

static int check_not_capturing(CUstream stream)
{
    if (!capture_of(stream))
        return CUDA_SUCCESS;
    log_debug("a copy in a graph needs pinned host memory");
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

// Streams a region between the connection and the device through a bounce buffer. The buffer is
// pageable, so the driver has finished reading it when a copy from it returns.
static int stream_region(CUstream stream, const struct region *region, struct bulk *bulk,
                         bool to_device)
{
    TRY(check_on_device(region));
    TRY(check_not_capturing(stream));
    char *chunk = this_conn->chunk;
    struct shape shape = region->shape;
    for (uint64_t done = 0, width, height; done < volume(shape); done += width * height) {
        uint64_t row = done / shape.width;
        uint64_t column = done % shape.width;
        width = min_u64(shape.width - column, MAX_CHUNK);
        height =
            width < shape.width ? 1 : min_u64(MAX_CHUNK / width, shape.height - row % shape.height);
        struct side host = {CU_MEMORYTYPE_HOST, (uintptr_t)chunk, width};
        struct side device = {CU_MEMORYTYPE_DEVICE, row_address(region, row) + column,
                              region->place.pitch};
        if (to_device) {
            TRY(bulk_read(bulk, chunk, width * height));
            TRY(copy_rows(device, host, width, height, stream));
        } else {
            TRY(copy_rows(host, device, width, height, stream));
            TRY(DRIVER_CALL(cuStreamSynchronize, stream));
            TRY(bulk_write(bulk, chunk, width * height));
        }
    }
    return CUDA_SUCCESS;
}

int serve_upload(void *stream, const struct region *to, struct bulk *source, bool wait)
{
    CHECK_ARGUMENT(source->left == volume(to->shape));
    TRY(stream_region(stream, to, source, true));
    return wait ? DRIVER_CALL(cuStreamSynchronize, stream) : CUDA_SUCCESS;
}

int serve_download(void *stream, const struct region *from, struct bulk *sink)
{
    return stream_region(stream, from, sink, false);
}

static struct side slice_of(const struct region *region, uint64_t slice)
{
    return (struct side){region->place.pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE,
                         region->place.address + slice * region->place.slice, region->place.pitch};
}

// As with the driver's own device-to-device copies, even the synchronous form does not wait for the
// device.
int serve_copy(void *stream, const struct region *target, const struct place *source, bool wait)
{
    (void)wait;
    struct shape shape = target->shape;
    struct region to = *target;
    struct region from = {*source, shape};
    SCOPED_REF void *block = NULL;
    CHECK_ARGUMENT(!to.place.pinned || !from.place.pinned);
    TRY(to.place.pinned ? pinned_resolve(&to, &block) : check_on_device(&to));
    TRY(from.place.pinned ? pinned_resolve(&from, &block) : check_on_device(&from));
    if (to.place.slice == sat_mul(to.place.pitch, shape.height) &&
        from.place.slice == sat_mul(from.place.pitch, shape.height))
        shape = (struct shape){shape.width, shape.height * shape.depth, 1};
    for (uint64_t i = 0; i < shape.depth; i++)
        TRY(copy_rows(slice_of(&to, i), slice_of(&from, i), shape.width, shape.height, stream));
    return CUDA_SUCCESS;
}

#define FILL(bits, type)                                                                           \
    (height == 1 ? DRIVER_CALL(cuMemsetD##bits##Async, address, (type)value, count, stream)        \
                 : DRIVER_CALL(cuMemsetD2D##bits##Async, address, to->place.pitch, (type)value,    \
                               count, height, stream))

int serve_fill(void *stream, const struct region *to, unsigned value, unsigned element, bool wait)
{
    (void)wait;
    CHECK_ARGUMENT((element == 1 || element == 2 || element == 4) && to->shape.depth == 1);
    TRY(check_on_device(to));
    CUdeviceptr address = to->place.address;
    size_t count = to->shape.width / element;
    size_t height = to->shape.height;
    switch (element) {
    case 1:
        return FILL(8, uint8_t);
    case 2:
        return FILL(16, uint16_t);
    default:
        return FILL(32, uint32_t);
    }
}
