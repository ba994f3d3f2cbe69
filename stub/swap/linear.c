// Hooks that back linear allocations with chunks, and keep the rules of the driver's own: a free
// waits for the device, peer access covers them, and they end with their context.
#include "linear.h"

#include <stdlib.h>

#include "allocation.h"
#include "captures.h"
#include "contexts.h"
#include "core/tenant.h"
#include "cuda/capture.h"
#include "cuda/devices.h"

enum {
    // The driver packs smaller allocations into shared pages, which no chunk could do.
    MAX_UNSWAPPABLE_BYTES = 1 << 20,
    // Larger chunks need fewer calls, and smaller ones let a swap-in begin sooner.
    MAX_CHUNK_BYTES = 128 << 20,
    PITCH_ALIGNMENT = 512,
};

// chunks_lock guards changes to these.
static struct linear *allocations;
static uint64_t peers[TENANT_MAX_DEVICES]; // for each device, a bit for those that may access it
static atomic_uint delayed_frees;

static uint64_t users_of(CUdevice device)
{
    return peers[device] | UINT64_C(1) << device;
}

struct linear *linear_containing(CUdeviceptr address)
{
    const struct mapping *mapping = first_mapping_in(address, 1);
    return mapping ? mapping->linear : NULL;
}

bool linear_is_at(CUdeviceptr address)
{
    SCOPED_MUTEX(&chunks_lock);
    return linear_containing(address);
}

static CUresult give_access(struct mapping *mapping, uint64_t devices)
{
    CUmemAccessDesc list[TENANT_MAX_DEVICES];
    size_t count = 0;
    for (; devices; devices &= devices - 1)
        list[count++] = (CUmemAccessDesc){{CU_MEM_LOCATION_TYPE_DEVICE, __builtin_ctzll(devices)},
                                          CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    TRY(CALL_CUDA(cuMemSetAccess, mapping->address, mapping->bytes, list, count));
    return mapping_note_access(mapping, list, count);
}

// They lack the flag for GPUDirect RDMA, so no other device can register them.
static CUmemAllocationProp properties_on(CUdevice device)
{
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}};
}

static CUresult drop_chunks(const struct linear *linear)
{
    for (struct mapping *mapping; (mapping = first_mapping_in(linear->address, linear->reserved));)
        TRY(mapping_delete(mapping));
    return CUDA_SUCCESS;
}

struct request {
    struct linear *linear;
    struct share *share;
};

static CUresult add_chunk(const struct request *request, uint64_t *made)
{
    struct linear *linear = request->linear;
    CUmemAllocationProp properties = properties_on(linear->device);
    size_t bytes = min_u64(linear->reserved - *made, MAX_CHUNK_BYTES);
    struct chunk *chunk;
    struct mapping *mapping;
    TRY(chunk_new(request->share, bytes, &properties, &chunk));
    CUresult result = chunk_map(chunk, linear->address + *made, bytes, 0, &mapping);
    *made += bytes;
    chunk_unreference(chunk);
    TRY(result);
    mapping->linear = linear;
    return give_access(mapping, users_of(linear->device));
}

static CUresult add_chunks(void *argument, uint64_t *made)
{
    const struct request *request = argument;
    struct linear *linear = request->linear;
    // The addresses are reserved last, once the size is known to be within the limit.
    TRY(CALL_CUDA(cuMemAddressReserve, &linear->address, linear->reserved, 0, 0, 0));
    CUresult result = CUDA_SUCCESS;
    while (result == CUDA_SUCCESS && *made < linear->reserved)
        result = add_chunk(request, made);
    if (result != CUDA_SUCCESS) {
        drop_chunks(linear);
        CALL_CUDA(cuMemAddressFree, linear->address, linear->reserved);
        return result;
    }
    linear->next = allocations;
    if (allocations)
        allocations->previous = linear;
    allocations = linear;
    return CUDA_SUCCESS;
}

static CUresult allocate(CUdeviceptr *pointer, uint64_t bytes)
{
    struct linear wanted = {.bytes = bytes};
    struct request request;
    size_t granule;
    TRY(share_of_context(&request.share));
    TRY(CALL_CUDA(cuCtxGetCurrent, &wanted.context));
    TRY(CALL_CUDA(cuCtxGetDevice, &wanted.device));
    CUmemAllocationProp properties = properties_on(wanted.device);
    TRY(CALL_CUDA(cuMemGetAllocationGranularity, &granule, &properties, 0));
    uint64_t padding = -bytes % granule;
    wanted.reserved = bytes + padding;
    request.linear = malloc(sizeof wanted);
    if (!request.linear)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *request.linear = wanted;
    CUresult result = allocate_swappable(request.share, bytes, padding, add_chunks, &request);
    if (result == CUDA_SUCCESS)
        *pointer = request.linear->address;
    else
        free(request.linear);
    return result;
}

static bool is_swappable(const CUdeviceptr *pointer, uint64_t bytes)
{
    return pointer && bytes > MAX_UNSWAPPABLE_BYTES && allocation_may_swap();
}

CUresult swap_cuMemAlloc_v2(CUdeviceptr *pointer, size_t bytes)
{
    return is_swappable(pointer, bytes) ? allocate(pointer, bytes) : cuMemAlloc_v2(pointer, bytes);
}

CUresult swap_cuMemAllocPitch_v2(CUdeviceptr *pointer, size_t *pitch, size_t width_bytes,
                                 size_t height, unsigned element_bytes)
{
    uint64_t row = sat_add(width_bytes, PITCH_ALIGNMENT - 1) & -(uint64_t)PITCH_ALIGNMENT;
    bool is_valid = pitch && (element_bytes == 4 || element_bytes == 8 || element_bytes == 16);
    if (!is_valid || !is_swappable(pointer, sat_mul(row, height)))
        return cuMemAllocPitch_v2(pointer, pitch, width_bytes, height, element_bytes);
    TRY(allocate(pointer, sat_mul(row, height)));
    *pitch = row;
    return CUDA_SUCCESS;
}

// The caller holds chunks_lock, and no work uses the memory.
static CUresult destroy(struct linear *linear)
{
    TRY(drop_chunks(linear));
    CALL_CUDA(cuMemAddressFree, linear->address, linear->reserved);
    *(linear->previous ? &linear->previous->next : &allocations) = linear->next;
    if (linear->next)
        linear->next->previous = linear->previous;
    delayed_frees -= linear->state == LINEAR_DELAYED;
    free(linear);
    return CUDA_SUCCESS;
}

void linear_free_all_of(CUcontext context)
{
    SCOPED_MUTEX(&chunks_lock);
    for (struct linear *linear = allocations, *next; linear; linear = next) {
        next = linear->next;
        if (linear->context == context && linear->state != LINEAR_FREEING)
            destroy(linear);
    }
}

// Takes on the free of the allocation that starts at a pointer. It gives NULL if there is none.
static CUresult begin_free(CUdeviceptr pointer, struct linear **linear)
{
    SCOPED_MUTEX(&chunks_lock);
    *linear = linear_containing(pointer);
    if (!*linear)
        return CUDA_SUCCESS;
    if ((*linear)->address != pointer || (*linear)->state != LINEAR_LIVE)
        return CUDA_ERROR_INVALID_VALUE;
    (*linear)->state = LINEAR_FREEING;
    return CUDA_SUCCESS;
}

static struct linear *begin_delayed_free(void)
{
    SCOPED_MUTEX(&chunks_lock);
    struct linear *linear = allocations;
    while (linear && linear->state != LINEAR_DELAYED)
        linear = linear->next;
    if (linear) {
        linear->state = LINEAR_FREEING;
        delayed_frees--;
    }
    return linear;
}

static void delay_free(struct linear *linear)
{
    SCOPED_MUTEX(&chunks_lock);
    linear->state = LINEAR_DELAYED;
    delayed_frees++;
}

static uint64_t users_of_allocation(const struct linear *linear)
{
    SCOPED_MUTEX(&chunks_lock);
    return users_of(linear->device);
}

// An unmap does not wait for the work that uses the memory, as cuMemFree does. The caller has
// excluded captures.
static CUresult free_when_idle(struct linear *linear)
{
    CUresult result = contexts_synchronize(users_of_allocation(linear));
    SCOPED_MUTEX(&chunks_lock);
    linear->state = LINEAR_LIVE;
    return result == CUDA_SUCCESS ? destroy(linear) : result;
}

void linear_finish_frees(void)
{
    if (!delayed_frees || !captures_exclude())
        return;
    for (struct linear *linear; (linear = begin_delayed_free());)
        free_when_idle(linear);
    captures_allow();
}

static CUresult free_or_delay(struct linear *linear)
{
    if (!captures_exclude()) {
        delay_free(linear);
        linear_finish_frees(); // the capture may have ended meanwhile
        return CUDA_SUCCESS;
    }
    CUresult result = free_when_idle(linear);
    captures_allow();
    return result;
}

CUresult swap_cuMemFree_v2(CUdeviceptr pointer)
{
    struct linear *linear;
    TRY(begin_free(pointer, &linear));
    return linear ? free_or_delay(linear) : cuMemFree_v2(pointer);
}

// The driver takes such a pointer here too, outside a capture. The free is then synchronous.
static CUresult free_in_stream(__typeof__(cuMemFreeAsync) *other, CUdeviceptr pointer,
                               CUstream stream, CUstream explicit_stream)
{
    if (!linear_is_at(pointer))
        return other(pointer, stream);
    return may_be_capturing(explicit_stream) ? CUDA_ERROR_INVALID_VALUE
                                             : swap_cuMemFree_v2(pointer);
}

CUresult swap_cuMemFreeAsync(CUdeviceptr pointer, CUstream stream)
{
    return free_in_stream(cuMemFreeAsync, pointer, stream, stream_or_legacy(stream));
}

CUresult swap_cuMemFreeAsync_ptsz(CUdeviceptr pointer, CUstream stream)
{
    return free_in_stream(cuMemFreeAsync_ptsz, pointer, stream, stream_or_per_thread(stream));
}

static CUresult device_of(CUcontext context, CUdevice *device)
{
    SCOPED_CONTEXT(context);
    return CALL_CUDA(cuCtxGetDevice, device);
}

// The driver's peer access does not cover mappings. Theirs is by device, and is not taken back when
// a context's is disabled.
CUresult swap_cuCtxEnablePeerAccess(CUcontext peer, unsigned flags)
{
    CUdevice own;
    CUdevice other;
    TRY(CALL_CUDA(cuCtxEnablePeerAccess, peer, flags));
    TRY(CALL_CUDA(cuCtxGetDevice, &own));
    TRY(device_of(peer, &other));
    SCOPED_MUTEX(&chunks_lock);
    peers[other] |= UINT64_C(1) << own;
    for (const struct linear *linear = allocations; linear; linear = linear->next)
        for (size_t at = 0; linear->device == other && at < linear->reserved; at += MAX_CHUNK_BYTES)
            TRY(give_access(first_mapping_in(linear->address + at, 1), UINT64_C(1) << own));
    return CUDA_SUCCESS;
}

static void reset_after_fork(void)
{
    allocations = NULL;
    delayed_frees = 0;
}

__attribute__((constructor)) static void register_fork_handler(void)
{
    on_fork_in_child(reset_after_fork);
}
