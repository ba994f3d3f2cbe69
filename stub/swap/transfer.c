#include "transfer.h"

#include <string.h>

#include "chunks.h"
#include "contexts.h"
#include "core/backend.h"
#include "image.h"
#include "link.h"
#include "residency.h"

enum direction { TO_HOST, TO_DEVICE };

// The copy of one chunk.
struct copy {
    struct chunk *chunk;
    const struct copy_queue *queue;
    CUdeviceptr window; // a mapping that was made for the copy, or zero
};

// Several copies are queued at once, so that the link stays busy while chunks are made or released.
struct pipeline {
    enum direction direction;
    bool evicts;
    struct copy copies[COPIES_IN_FLIGHT];
    unsigned started, finished;
    CUresult error; // once it is set, no copy that is in flight counts as done
};

static bool can_copy_through(const struct mapping *mapping)
{
    const struct chunk *chunk = mapping->chunk;
    for (size_t i = 0; mapping->bytes == chunk->bytes && i < mapping->access_count; i++) {
        const CUmemAccessDesc *access = &mapping->access[i];
        if (access->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
            access->location.id == chunk->properties.location.id)
            return access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    }
    return false;
}

// The application may have mapped a chunk in part, read-only, or not at all.
static CUresult find_address(struct copy *copy, CUdeviceptr *address)
{
    const struct chunk *chunk = copy->chunk;
    for (const struct mapping *mapping = chunk->mappings; mapping; mapping = mapping->next) {
        *address = mapping->address;
        if (can_copy_through(mapping))
            return CUDA_SUCCESS;
    }
    TRY(CALL_CUDA(cuMemAddressReserve, address, chunk->bytes, 0, 0, 0));
    copy->window = *address;
    TRY(CALL_CUDA(cuMemMap, *address, chunk->bytes, 0, chunk->handle, 0));
    CUmemAccessDesc access = {chunk->properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return CALL_CUDA(cuMemSetAccess, *address, chunk->bytes, &access, 1);
}

static CUresult queue_copy(struct copy *copy, enum direction direction, unsigned place)
{
    const struct chunk *chunk = copy->chunk;
    const struct copy_queue *queue;
    CUdeviceptr address;
    TRY(contexts_queue_on(chunk->properties.location.id, &queue));
    TRY(find_address(copy, &address));
    copy->queue = queue;
    SCOPED_CONTEXT(queue->context);
    for (uint64_t done = 0, bytes; done < chunk->bytes; done += bytes) {
        char *host = image_at(chunk->image_offset + done);
        bytes = image_contiguous(chunk->image_offset + done, chunk->bytes - done);
        TRY(direction == TO_HOST
                ? CALL_CUDA(cuMemcpyDtoHAsync_v2, host, address + done, bytes, queue->stream)
                : CALL_CUDA(cuMemcpyHtoDAsync_v2, address + done, host, bytes, queue->stream));
    }
    return CALL_CUDA(cuEventRecord, queue->copied[place], queue->stream);
}

static void evict_if_over_limit(struct chunk *chunk)
{
    if (!chunk->is_resident || !chunk->is_copied || !residency_excess(chunk->share))
        return;
    chunk_evict(chunk);
    link_report(); // another tenant can use the memory while we copy the next chunk
}

static void finish_oldest(struct pipeline *pipeline)
{
    unsigned place = pipeline->finished++ % COPIES_IN_FLIGHT;
    const struct copy *copy = &pipeline->copies[place];
    struct chunk *chunk = copy->chunk;
    if (!pipeline->error)
        pipeline->error = CALL_CUDA(cuEventSynchronize, copy->queue->copied[place]);
    if (pipeline->error && copy->queue) // the parts that were queued may still be running
        CALL_CUDA(cuStreamSynchronize, copy->queue->stream);
    if (copy->window) {
        CALL_CUDA(cuMemUnmap, copy->window, chunk->bytes);
        CALL_CUDA(cuMemAddressFree, copy->window, chunk->bytes);
    }

    struct swap_totals *totals = &own_grant()->swap_usage->totals;
    if (pipeline->error) {
        if (pipeline->direction == TO_DEVICE)
            chunk_evict(chunk); // its contents are wrong, and the image still has the right ones
    } else if (pipeline->direction == TO_DEVICE) {
        totals->copied_in += chunk->bytes;
    } else {
        totals->copied_out += chunk->bytes;
        chunk->is_copied = true;
        if (pipeline->evicts)
            evict_if_over_limit(chunk);
    }
}

static void start_copy(struct pipeline *pipeline, struct chunk *chunk)
{
    unsigned place = pipeline->started++ % COPIES_IN_FLIGHT;
    pipeline->copies[place] = (struct copy){.chunk = chunk};
    pipeline->error = queue_copy(&pipeline->copies[place], pipeline->direction, place);
    if (pipeline->started - pipeline->finished == COPIES_IN_FLIGHT)
        finish_oldest(pipeline);
}

static CUresult finish_all(struct pipeline *pipeline)
{
    while (pipeline->finished != pipeline->started)
        finish_oldest(pipeline);
    contexts_release_borrowed();
    return pipeline->error;
}

// Declares the locks that a transfer holds, until the end of the enclosing block.
#define SCOPED_TRANSFER()                                                                          \
    __attribute__((cleanup(unlock_scoped), unused)) struct mutex *outer_ =                         \
        lock_mutex(&contexts_lock);                                                                \
    SCOPED_MUTEX(&chunks_lock)

// Chunks lie in the image in the order of their list. A new chunk makes every copy stale, so only
// frees leave gaps.
static void lay_out(void)
{
    uint64_t offset = 0;
    EACH_CHUNK (chunk) {
        if (chunk->is_copied && chunk->image_offset != offset)
            memmove(image_at(offset), image_at(chunk->image_offset), chunk->bytes);
        chunk->image_offset = offset;
        offset += chunk->bytes;
    }
}

// Gives the chunks their places, unless some have copies already, and reports whether those that
// lack one fit there.
static bool place_copies(void)
{
    bool has_copies = false;
    bool fits = true;
    EACH_CHUNK (chunk) {
        has_copies |= chunk->is_copied;
        fits &= chunk->image_offset + chunk->bytes <= image_bytes();
    }
    if (has_copies && fits)
        return true;
    lay_out();
    return chunks_bytes() <= image_bytes();
}

CUresult transfer_copy_out(bool (*goes_on)(void))
{
    SCOPED_TRANSFER();
    // A call since the drain may have added a chunk, which has no place.
    if (!goes_on())
        return CUDA_SUCCESS;
    if (!place_copies())
        return CUDA_ERROR_NOT_READY;
    struct pipeline pipeline = {.direction = TO_HOST};
    for (struct chunk *chunk = first_chunk; chunk && !pipeline.error && goes_on();
         chunk = chunk->next)
        if (!chunk->is_copied)
            start_copy(&pipeline, chunk);
    return finish_all(&pipeline);
}

// Returns the bytes on a share's device whose copies are in flight.
static uint64_t in_flight_on(const struct pipeline *pipeline, const struct share *share)
{
    uint64_t bytes = 0;
    for (unsigned i = pipeline->finished; i != pipeline->started; i++) {
        const struct chunk *chunk = pipeline->copies[i % COPIES_IN_FLIGHT].chunk;
        bytes += chunk->share == share ? chunk->bytes : 0;
    }
    return bytes;
}

CUresult transfer_evict(void)
{
    SCOPED_TRANSFER();
    EACH_CHUNK (chunk) {
        evict_if_over_limit(chunk);
    }
    if (!residency_is_exceeded_anywhere())
        return CUDA_SUCCESS;
    if (!place_copies())
        return CUDA_ERROR_NOT_READY;
    struct pipeline pipeline = {.direction = TO_HOST, .evicts = true};
    for (struct chunk *chunk = first_chunk; chunk && !pipeline.error; chunk = chunk->next)
        if (!chunk->is_copied &&
            residency_excess(chunk->share) > in_flight_on(&pipeline, chunk->share))
            start_copy(&pipeline, chunk);
    return finish_all(&pipeline);
}

void transfer_abandon(void)
{
    SCOPED_TRANSFER();
    EACH_CHUNK (chunk) {
        chunk->is_copied = false;
        if (chunk->is_resident)
            chunk_evict(chunk);
    }
}

bool transfer_has_abandoned_any(void)
{
    SCOPED_MUTEX(&chunks_lock);
    EACH_CHUNK (chunk) {
        if (!chunk->is_resident && !chunk->is_copied)
            return true;
    }
    return false;
}

CUresult transfer_restore(void)
{
    SCOPED_TRANSFER();
    struct pipeline pipeline = {.direction = TO_DEVICE};
    CUresult obstacle = CUDA_SUCCESS;
    for (struct chunk *chunk = first_chunk; chunk && !pipeline.error; chunk = chunk->next) {
        if (chunk->is_resident)
            continue;
        CUresult result = chunk_restore(chunk);
        if (result == CUDA_SUCCESS)
            start_copy(&pipeline, chunk);
        else
            obstacle = result;
        if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY)
            break;
    }
    TRY(finish_all(&pipeline));
    return obstacle;
}

bool transfer_is_copied(void)
{
    SCOPED_MUTEX(&chunks_lock);
    EACH_CHUNK (chunk) {
        if (!chunk->is_copied)
            return false;
    }
    return true;
}

void transfer_discard_copies(void)
{
    SCOPED_MUTEX(&chunks_lock);
    EACH_CHUNK (chunk) {
        chunk->is_copied = false;
    }
}

void transfer_compact(void)
{
    SCOPED_TRANSFER();
    lay_out();
    image_trim(chunks_bytes());
}
