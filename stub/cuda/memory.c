// Hooks for linear, pitched and managed allocations, and for every call that frees a pointer.
#include "admit.h"

static CUresult begin(struct record *record, uint64_t bytes, enum nvml_visibility visibility)
{
    *record = (struct record){.kind = RECORD_POINTER, .visibility = visibility, .bytes = bytes};
    return admit_in_context(record);
}

// The driver rounds an allocation of over 1 MiB up to 2 MiB pages. The padding is charged but never
// causes a failure, so that an application can allocate all that was reported as free.
static void charge_padding(struct record *record)
{
    const uint64_t page = 2 << 20;
    const uint64_t padding = -record->bytes % page;
    if (record->share && record->visibility == NVML_VISIBLE && record->bytes > page / 2 &&
        padding) {
        share_force_charge(record->share, padding, NVML_VISIBLE);
        record->bytes += padding;
    }
}

// Tracks the allocation if the driver call succeeded, and otherwise refunds the charge.
static CUresult finish(CUresult result, struct record *record, const CUdeviceptr *pointer)
{
    if (result == CUDA_SUCCESS && *pointer) {
        record->key = *pointer;
        charge_padding(record);
        if (track(*record))
            return CUDA_SUCCESS;
        CALL_CUDA(cuMemFree_v2, *pointer);
        result = CUDA_ERROR_OUT_OF_MEMORY;
    }
    release_record(record);
    return result;
}

CUresult cuMemAlloc_v2(CUdeviceptr *pointer, size_t bytes)
{
    struct record record;
    TRY(begin(&record, bytes, NVML_VISIBLE));
    return finish(CALL_CUDA(cuMemAlloc_v2, pointer, bytes), &record, pointer);
}

// Managed pages migrate without any call, so all are charged as if they were on the device.
CUresult cuMemAllocManaged(CUdeviceptr *pointer, size_t bytes, unsigned flags)
{
    struct record record;
    TRY(begin(&record, bytes, NVML_INVISIBLE));
    return finish(CALL_CUDA(cuMemAllocManaged, pointer, bytes, flags), &record, pointer);
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *pointer, size_t *pitch, size_t width_bytes, size_t height,
                            unsigned element_bytes)
{
    struct record record;
    const uint64_t usual_alignment = 512;
    uint64_t likely_pitch = sat_add(width_bytes, usual_alignment - 1) & -usual_alignment;
    TRY(begin(&record, sat_mul(likely_pitch, height), NVML_VISIBLE));
    CUresult result =
        CALL_CUDA(cuMemAllocPitch_v2, pointer, pitch, width_bytes, height, element_bytes);
    if (result == CUDA_SUCCESS && record.share && *pitch != likely_pitch) {
        uint64_t bytes = sat_mul(*pitch, height);
        share_credit(record.share, sat_sub(record.bytes, bytes), NVML_VISIBLE);
        result = admit(record.share, sat_sub(bytes, record.bytes), NVML_VISIBLE);
        if (result == CUDA_SUCCESS)
            record.bytes = bytes;
        else
            CALL_CUDA(cuMemFree_v2, *pointer);
    }
    return finish(result, &record, pointer);
}

// A pointer with no record, such as a graph's, is still passed to the driver.
static struct record take_pointer(CUdeviceptr pointer)
{
    struct record record = {0};
    records_take(RECORD_POINTER, pointer, &record);
    return record;
}

CUresult cuMemFree_v2(CUdeviceptr pointer)
{
    struct record record = take_pointer(pointer);
    return finish_free(CALL_CUDA(cuMemFree_v2, pointer), &record);
}

CUresult cuMemFreeAsync(CUdeviceptr pointer, CUstream stream)
{
    struct record record = take_pointer(pointer);
    return finish_free(CALL_CUDA(cuMemFreeAsync, pointer, stream), &record);
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr pointer, CUstream stream)
{
    struct record record = take_pointer(pointer);
    return finish_free(CALL_CUDA(cuMemFreeAsync_ptsz, pointer, stream), &record);
}
