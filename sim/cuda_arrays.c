// Arrays and mipmaps. They have a size and no contents. Sparse and deferred ones have no memory of
// their own, and keep alive what is mapped into them.
#include <stdlib.h>
#include <string.h>

#include "cuda_blocks.h"

enum {
    STACKED = CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP, // depth counts layers or faces
    UNBACKED = CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING,
    KNOWN_FLAGS = 0x1ff,
};

// A box in one level and layer, or a range of a layer's mip tail. A deferred array has one, of
// zeros.
struct part {
    uint64_t level, layer, start[3], size[3];
};

struct tile {
    struct part part;
    struct physical *physical;
    struct tile *next;
};

struct CUarray_st {
    struct object object;
    CUDA_ARRAY3D_DESCRIPTOR shape;
    uint64_t bytes, charged;
    struct tile *tiles;
};

static CUresult element_bytes(const CUDA_ARRAY3D_DESCRIPTOR *shape, uint64_t *bytes)
{
    unsigned channels = shape->NumChannels;
    unsigned format = shape->Format;
    CHECK_ARGUMENT(channels == 1 || channels == 2 || channels == 4);
    switch (shape->Format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
        *bytes = channels;
        return CUDA_SUCCESS;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
        *bytes = 2 * channels;
        return CUDA_SUCCESS;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
        *bytes = 4 * channels;
        return CUDA_SUCCESS;
    }
    // The normalized formats come in groups of three (1, 2 and 4 channels), which alternate between
    // 8 and 16 bits.
    CHECK_ARGUMENT(format >= CU_AD_FORMAT_UNORM_INT8X1 && format <= CU_AD_FORMAT_SNORM_INT16X4);
    format -= CU_AD_FORMAT_UNORM_INT8X1;
    CHECK_ARGUMENT(channels == 1U << format % 3);
    *bytes = channels << format / 3 % 2;
    return CUDA_SUCCESS;
}

// The limits are those of the devices from compute capability 7.0 on.
static CUresult check_extents(const CUDA_ARRAY3D_DESCRIPTOR *shape, enum kind kind)
{
    size_t w = shape->Width;
    size_t h = shape->Height;
    size_t d = shape->Depth;
    CHECK_ARGUMENT(w && shape->Flags <= KNOWN_FLAGS && (shape->Flags & UNBACKED) != UNBACKED);
    CHECK_ARGUMENT(h || !(shape->Flags & CUDA_ARRAY3D_SPARSE));
    if (shape->Flags & CUDA_ARRAY3D_CUBEMAP)
        CHECK_ARGUMENT(w == h && (shape->Flags & CUDA_ARRAY3D_LAYERED ? d % 6 == 0 : d == 6));
    if (shape->Flags & STACKED)
        CHECK_ARGUMENT(w <= 32768 && h <= 32768 && d && d <= 2048);
    else if (d)
        CHECK_ARGUMENT(h && w <= 16384 && h <= 16384 && d <= 16384);
    else
        CHECK_ARGUMENT(kind == KIND_MIPMAP ? w <= 32768 && h <= 32768 : w <= 131072 && h <= 65536);
    return CUDA_SUCCESS;
}

static uint64_t extent(size_t size, unsigned level)
{
    return size >> level ? size >> level : 1;
}

static uint64_t elements(const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels)
{
    uint64_t sum = 0;
    uint64_t any = shape->Width | shape->Height | shape->Depth;
    for (unsigned level = 0; level == 0 || (level < levels && any >> level); level++)
        sum += extent(shape->Width, level) * extent(shape->Height, level) *
               extent(shape->Depth, shape->Flags & STACKED ? 0 : level);
    return sum;
}

static bool covers(const struct part *outer, const struct part *inner)
{
    for (int i = 0; i < 3; i++) {
        if (inner->start[i] < outer->start[i] ||
            inner->start[i] + inner->size[i] > outer->start[i] + outer->size[i])
            return false;
    }
    return outer->level == inner->level && outer->layer == inner->layer;
}

// Unmaps the tiles that lie wholly within a part, or for NULL all of them.
static void unmap_tiles(CUarray array, const struct part *part)
{
    struct tile **link = &array->tiles;
    while (*link) {
        struct tile *tile = *link;
        if (part && !covers(part, &tile->part)) {
            link = &tile->next;
            continue;
        }
        *link = tile->next;
        physical_unmap(tile->physical);
        free(tile);
    }
}

static void drop_array(void *object)
{
    CUarray array = object;
    unmap_tiles(array, NULL);
    memory_free(array->object.context->device, array->charged, false);
}

static CUresult create(CUarray *created, const CUDA_ARRAY3D_DESCRIPTOR *shape, enum kind kind,
                       unsigned levels)
{
    ENTER();
    CUcontext context;
    uint64_t bytes;
    TRY(current_context(&context));
    CHECK_ARGUMENT(created && shape);
    TRY(element_bytes(shape, &bytes));
    TRY(check_extents(shape, kind));
    TRY(check_safe());
    NEW_OBJECT(CUarray, array, kind, context, drop_array);
    array->shape = *shape;
    array->bytes = bytes * elements(shape, levels);
    uint64_t charge = shape->Flags & UNBACKED ? 0 : array->bytes;
    CUresult result = memory_allocate(context->device, charge, false);
    if (result != CUDA_SUCCESS) {
        object_delete(array);
        return result;
    }
    array->charged = charge;
    *created = array;
    return CUDA_SUCCESS;
}

static CUresult destroy(void *array, enum kind kind)
{
    ENTER();
    CHECK_OR_FAIL(object_is(array, kind), INVALID_HANDLE);
    TRY(check_safe());
    object_delete(array);
    return CUDA_SUCCESS;
}

CUresult cuArrayCreate_v2(CUarray *array, const CUDA_ARRAY_DESCRIPTOR *flat)
{
    TRY(check_initialized());
    CHECK_ARGUMENT(flat);
    return cuArray3DCreate_v2(array,
                              &(CUDA_ARRAY3D_DESCRIPTOR){flat->Width, flat->Height, 0, flat->Format,
                                                         flat->NumChannels, 0});
}

CUresult cuArray3DCreate_v2(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape)
{
    return create(array, shape, KIND_ARRAY, 1);
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray *mipmap, const CUDA_ARRAY3D_DESCRIPTOR *shape,
                                unsigned levels)
{
    CUarray array;
    TRY(create(mipmap ? &array : NULL, shape, KIND_MIPMAP, levels));
    *mipmap = (CUmipmappedArray)array;
    return CUDA_SUCCESS;
}

CUresult cuArrayDestroy(CUarray array)
{
    return destroy(array, KIND_ARRAY);
}

CUresult cuMipmappedArrayDestroy(CUmipmappedArray mipmap)
{
    return destroy(mipmap, KIND_MIPMAP);
}

CUresult cuArray3DGetDescriptor_v2(CUDA_ARRAY3D_DESCRIPTOR *shape, CUarray array)
{
    ENTER();
    CHECK_OR_FAIL(object_is(array, KIND_ARRAY), INVALID_HANDLE);
    CHECK_ARGUMENT(shape);
    *shape = array->shape;
    return CUDA_SUCCESS;
}

static CUresult requirements(CUDA_ARRAY_MEMORY_REQUIREMENTS *needs, CUarray array, enum kind kind,
                             CUdevice ordinal)
{
    ENTER();
    const struct device *device;
    TRY(device_at(ordinal, &device));
    CHECK_ARGUMENT(needs && object_is(array, kind) &&
                   array->shape.Flags & CUDA_ARRAY3D_DEFERRED_MAPPING);
    *needs = (CUDA_ARRAY_MEMORY_REQUIREMENTS){round_up(array->bytes, GRANULE), GRANULE, {0}};
    return CUDA_SUCCESS;
}

CUresult cuArrayGetMemoryRequirements(CUDA_ARRAY_MEMORY_REQUIREMENTS *needs, CUarray array,
                                      CUdevice ordinal)
{
    return requirements(needs, array, KIND_ARRAY, ordinal);
}

CUresult cuMipmappedArrayGetMemoryRequirements(CUDA_ARRAY_MEMORY_REQUIREMENTS *needs,
                                               CUmipmappedArray mipmap, CUdevice ordinal)
{
    return requirements(needs, (CUarray)mipmap, KIND_MIPMAP, ordinal);
}

static struct part part_of(const CUarrayMapInfo *info)
{
    uint32_t n[8];
    memcpy(n, info->subresource, sizeof n);
    if (!(((CUarray)info->resource)->shape.Flags & CUDA_ARRAY3D_SPARSE))
        return (struct part){0};
    if (info->subresourceType == CU_ARRAY_SPARSE_SUBRESOURCE_TYPE_MIPTAIL)
        return (struct part){UINT64_MAX, n[0], {info->subresource[1]}, {info->subresource[2]}};
    return (struct part){n[0], n[1], {n[2], n[3], n[4]}, {n[5], n[6], n[7]}};
}

static CUresult check_operation(const CUarrayMapInfo *info, CUcontext context)
{
    CUarray array = info->resource;
    CHECK_ARGUMENT((unsigned)info->resourceType <= CU_RESOURCE_TYPE_MIPMAPPED_ARRAY);
    CHECK_OR_FAIL(
        object_is(array, info->resourceType == CU_RESOURCE_TYPE_ARRAY ? KIND_ARRAY : KIND_MIPMAP),
        INVALID_HANDLE);
    CHECK_ARGUMENT(array->shape.Flags & UNBACKED && !info->flags);
    CHECK_ARGUMENT(info->deviceBitMask == 1ULL << context->ordinal);
    if (info->memOperationType == CU_MEM_OPERATION_TYPE_UNMAP)
        return info->memHandle ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
    struct physical *physical;
    TRY(physical_at(info->memHandle, &physical));
    CHECK_ARGUMENT(info->memOperationType == CU_MEM_OPERATION_TYPE_MAP && is_tile_pool(physical));
    CHECK_ARGUMENT(physical->device == context->device && info->offset < physical->store.bytes);
    CHECK_ARGUMENT(array->shape.Flags & CUDA_ARRAY3D_SPARSE ||
                   array->bytes <= physical->store.bytes - info->offset);
    return CUDA_SUCCESS;
}

static CUresult map_arrays(const CUarrayMapInfo *list, unsigned count, CUstream stream)
{
    ENTER();
    TRY(usable_stream(&stream));
    TRY(check_not_capturing(stream));
    CHECK_ARGUMENT(list && count);
    for (unsigned i = 0; i < count; i++)
        TRY(check_operation(&list[i], stream->object.context));
    for (const CUarrayMapInfo *info = list; info < list + count; info++) {
        CUarray array = info->resource;
        struct part part = part_of(info);
        unmap_tiles(array, &part);
        if (info->memOperationType == CU_MEM_OPERATION_TYPE_UNMAP)
            continue;
        struct tile *tile = malloc(sizeof *tile);
        CHECK_OR_FAIL(tile, OUT_OF_MEMORY);
        *tile = (struct tile){part, (struct physical *)(uintptr_t)info->memHandle, array->tiles};
        tile->physical->mappings++;
        array->tiles = tile;
    }
    return CUDA_SUCCESS;
}

DEFINE_WITH_PER_THREAD(cuMemMapArrayAsync, _ptsz,
                       (CUarrayMapInfo * list, unsigned count, CUstream stream),
                       map_arrays(list, count, OR_DEFAULT(stream)))
