// Hooks for CUDA arrays and mipmaps. The driver does not report their size, so it is computed from
// their elements, and the driver's padding is later measured as overhead. An array's record has its
// flags in `detail`.
#include "admit.h"

// Formats other than the plain ones are listed by number, since there are dozens.
static uint64_t bits_per_element(const CUDA_ARRAY3D_DESCRIPTOR *descriptor)
{
    switch ((unsigned)descriptor->Format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
    case 0xc0 ... 0xc2: // normalised, of 8 bits
    case 0xc6 ... 0xc8:
        return 8 * (uint64_t)descriptor->NumChannels;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
    case 0xc3 ... 0xc5: // normalised, of 16 bits
    case 0xc9 ... 0xcb:
        return 16 * (uint64_t)descriptor->NumChannels;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
        return 32 * (uint64_t)descriptor->NumChannels;
    case 0x91 ... 0x92: // BC1
    case 0x97 ... 0x98: // BC4
        return 4;
    case 0x93 ... 0x96: // the other block-compressed ones
    case 0x99 ... 0x9e:
        return 8;
    case 0x53: // 4:2:0 video of 8 bits, such as NV12
    case 0x59:
    case 0xb0:
        return 12;
    case 0x51: // 4:2:2 of 8 bits
    case 0x55:
    case 0x5b:
    case 0xa2:
    case 0xa5:
        return 16;
    case 0x54: // 4:2:0 of more bits, and planar 4:4:4 of 8
    case 0x57:
    case 0x5a:
    case 0x5d:
    case 0x9f:
    case 0xa1:
    case 0xb2:
    case 0xb4:
        return 24;
    case 0x58: // planar 4:4:4 of more bits
    case 0x5e:
    case 0xb3:
    case 0xb5:
        return 48;
    case 0xb1: // Y416
        return 64;
    default:
        return 32;
    }
}

static uint64_t array_bytes(const CUDA_ARRAY3D_DESCRIPTOR *descriptor, unsigned levels)
{
    // These are charged through the VMM allocations that are mapped into them.
    if (descriptor->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING))
        return 0;
    bool layered = descriptor->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
    uint64_t elements = 0;
    for (unsigned level = 0; level < max_u64(levels, 1) && level < 64; level++) {
        uint64_t width = descriptor->Width >> level;
        uint64_t height = descriptor->Height >> level;
        uint64_t depth = layered ? descriptor->Depth : descriptor->Depth >> level;
        if (level && !width && !height && !(descriptor->Depth >> level))
            break; // the driver makes no more levels than it takes to halve the longest side
        elements = sat_add(
            elements, sat_mul(sat_mul(max_u64(width, 1), max_u64(height, 1)), max_u64(depth, 1)));
    }
    return sat_mul(elements, bits_per_element(descriptor)) / 8;
}

static CUresult begin(struct record *record, const CUDA_ARRAY3D_DESCRIPTOR *descriptor,
                      unsigned levels)
{
    if (!descriptor)
        return CUDA_ERROR_INVALID_VALUE;
    *record = (struct record){.kind = RECORD_ARRAY,
                              .bytes = array_bytes(descriptor, levels),
                              .detail = (void *)(uintptr_t)descriptor->Flags};
    return admit_in_context(record);
}

// Tracks the array if the driver call succeeded, and otherwise refunds the charge.
static CUresult finish(CUresult result, struct record *record, void *array,
                       enum function_id destroy)
{
    if (result == CUDA_SUCCESS) {
        record->key = (uintptr_t)array;
        if (track(*record))
            return CUDA_SUCCESS;
        CALL_CUDA_BY_ID(destroy, cuArrayDestroy, array);
        result = CUDA_ERROR_OUT_OF_MEMORY;
    }
    release_record(record);
    return result;
}

CUresult cuArrayCreate_v2(CUarray *array, const CUDA_ARRAY_DESCRIPTOR *descriptor)
{
    struct record record;
    TRY(begin(&record,
              descriptor
                  ? &(CUDA_ARRAY3D_DESCRIPTOR){descriptor->Width, descriptor->Height, 0,
                                               descriptor->Format, descriptor->NumChannels, 0}
                  : NULL,
              1));
    CUresult result = CALL_CUDA(cuArrayCreate_v2, array, descriptor);
    return finish(result, &record, result ? NULL : *array, FN_cuArrayDestroy);
}

CUresult cuArray3DCreate_v2(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *descriptor)
{
    struct record record;
    TRY(begin(&record, descriptor, 1));
    CUresult result = CALL_CUDA(cuArray3DCreate_v2, array, descriptor);
    return finish(result, &record, result ? NULL : *array, FN_cuArrayDestroy);
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray *array, const CUDA_ARRAY3D_DESCRIPTOR *descriptor,
                                unsigned levels)
{
    struct record record;
    TRY(begin(&record, descriptor, levels));
    CUresult result = CALL_CUDA(cuMipmappedArrayCreate, array, descriptor, levels);
    return finish(result, &record, result ? NULL : *array, FN_cuMipmappedArrayDestroy);
}

static CUresult destroy(enum function_id id, void *array)
{
    struct record record = {0};
    records_take(RECORD_ARRAY, (uintptr_t)array, &record);
    return finish_free(CALL_CUDA_BY_ID(id, cuArrayDestroy, array), &record);
}

CUresult cuArrayDestroy(CUarray array)
{
    return destroy(FN_cuArrayDestroy, array);
}

CUresult cuMipmappedArrayDestroy(CUmipmappedArray array)
{
    return destroy(FN_cuMipmappedArrayDestroy, array);
}
