#include "chunks.h"

#include <search.h>
#include <stdlib.h>

#include "mover.h"
#include "residency.h"

struct mutex chunks_lock;
struct chunk *first_chunk;
static struct chunk *last_chunk;
static void *mappings; // a search tree
static _Atomic uint64_t total_bytes, swapped_bytes;

uint64_t chunks_bytes(void)
{
    return total_bytes;
}

bool chunks_any_swapped(void)
{
    return swapped_bytes;
}

static void link_chunk(struct chunk *chunk)
{
    chunk->previous = last_chunk;
    *(last_chunk ? &last_chunk->next : &first_chunk) = chunk;
    last_chunk = chunk;
    total_bytes += chunk->bytes;
}

static void unlink_chunk(struct chunk *chunk)
{
    *(chunk->previous ? &chunk->previous->next : &first_chunk) = chunk->next;
    *(chunk->next ? &chunk->next->previous : &last_chunk) = chunk->previous;
    total_bytes -= chunk->bytes;
    if (chunk->is_resident)
        residency_give_back(chunk->share, chunk->bytes);
    else
        swapped_bytes -= chunk->bytes;
    own_swap_slot(chunk->share)->swappable -= chunk->bytes;
}

// NVML counts the memory while it exists, and overhead.c must not take it for the driver's own.
static CUresult create_memory(struct chunk *chunk)
{
    struct slot *slot = share_slot(chunk->share, 0);
    slot->visible_charged += chunk->bytes;
    CUresult result = CALL_CUDA(cuMemCreate, &chunk->handle, chunk->bytes, &chunk->properties, 0);
    if (result != CUDA_SUCCESS)
        slot->visible_credited += chunk->bytes;
    return result;
}

static void release_memory(struct chunk *chunk)
{
    CALL_CUDA(cuMemRelease, chunk->handle);
    share_slot(chunk->share, 0)->visible_credited += chunk->bytes;
}

CUresult chunk_new(struct share *share, size_t bytes, const CUmemAllocationProp *properties,
                   struct chunk **chunk)
{
    *chunk = malloc(sizeof **chunk);
    if (!*chunk)
        return CUDA_ERROR_OUT_OF_MEMORY;
    **chunk = (struct chunk){.share = share,
                             .bytes = bytes,
                             .properties = *properties,
                             .is_resident = true,
                             .references = 1};
    CUresult result = create_memory(*chunk);
    if (result == CUDA_SUCCESS)
        link_chunk(*chunk);
    else
        free(*chunk);
    return result == CUDA_ERROR_OUT_OF_MEMORY ? GPU_IS_FULL : result;
}

static void free_if_unused(struct chunk *chunk)
{
    if (chunk->references || chunk->mappings)
        return;
    if (chunk->is_resident)
        release_memory(chunk);
    if (!chunk->is_fixed)
        unlink_chunk(chunk);
    share_credit(chunk->share, chunk->bytes,
                 chunk->is_fixed ? NVML_INVISIBLE : NVML_WHILE_RESIDENT);
    free(chunk);
    mover_report();
}

void chunk_unreference(struct chunk *chunk)
{
    chunk->references--;
    free_if_unused(chunk);
}

// Mappings that overlap compare as equal.
static int compare_ranges(const void *left, const void *right)
{
    const struct mapping *a = left;
    const struct mapping *b = right;
    if (a->address < b->address)
        return b->address - a->address < a->bytes ? 0 : -1;
    return a->address - b->address < b->bytes ? 0 : 1;
}

struct mapping *first_mapping_in(CUdeviceptr address, size_t bytes)
{
    struct mapping *first = NULL;
    while (bytes) {
        struct mapping **found =
            tfind(&(struct mapping){.address = address, .bytes = bytes}, &mappings, compare_ranges);
        if (!found)
            break;
        first = *found;
        bytes = sat_sub(first->address, address);
    }
    return first;
}

CUresult chunk_map(struct chunk *chunk, CUdeviceptr address, size_t bytes, size_t offset,
                   struct mapping **mapping)
{
    TRY(CALL_CUDA(cuMemMap, address, bytes, offset, chunk->handle, 0));
    *mapping = malloc(sizeof **mapping);
    if (*mapping)
        **mapping = (struct mapping){.address = address,
                                     .bytes = bytes,
                                     .offset = offset,
                                     .chunk = chunk,
                                     .next = chunk->mappings};
    if (!*mapping || !tsearch(*mapping, &mappings, compare_ranges)) {
        free(*mapping);
        CALL_CUDA(cuMemUnmap, address, bytes);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    chunk->mappings = *mapping;
    return CUDA_SUCCESS;
}

CUresult mapping_delete(struct mapping *mapping)
{
    struct chunk *chunk = mapping->chunk;
    if (chunk->is_resident)
        TRY(CALL_CUDA(cuMemUnmap, mapping->address, mapping->bytes));
    tdelete(mapping, &mappings, compare_ranges);
    struct mapping **link = &chunk->mappings;
    while (*link != mapping)
        link = &(*link)->next;
    *link = mapping->next;
    free(mapping->access);
    free(mapping);
    free_if_unused(chunk);
    return CUDA_SUCCESS;
}

static bool is_same_location(CUmemLocation a, CUmemLocation b)
{
    return a.type == b.type && a.id == b.id;
}

CUresult mapping_note_access(struct mapping *mapping, const CUmemAccessDesc *list, size_t count)
{
    CUmemAccessDesc *all = realloc(mapping->access, (mapping->access_count + count) * sizeof *all);
    if (!all)
        return CUDA_ERROR_OUT_OF_MEMORY;
    mapping->access = all;
    for (const CUmemAccessDesc *given = list; given < list + count; given++) {
        size_t at = 0;
        while (at < mapping->access_count && !is_same_location(all[at].location, given->location))
            at++;
        all[at] = *given;
        mapping->access_count = max_u64(mapping->access_count, at + 1);
    }
    return CUDA_SUCCESS;
}

// Unmaps a chunk's mappings that come before `end`, and keeps their records.
static void unmap_until(const struct chunk *chunk, const struct mapping *end)
{
    for (const struct mapping *mapping = chunk->mappings; mapping != end; mapping = mapping->next)
        CALL_CUDA(cuMemUnmap, mapping->address, mapping->bytes);
}

void chunk_evict(struct chunk *chunk)
{
    unmap_until(chunk, NULL);
    release_memory(chunk);
    chunk->is_resident = false;
    swapped_bytes += chunk->bytes;
    residency_give_back(chunk->share, chunk->bytes);
}

static CUresult map_again(const struct mapping *mapping)
{
    TRY(CALL_CUDA(cuMemMap, mapping->address, mapping->bytes, mapping->offset,
                  mapping->chunk->handle, 0));
    CUresult result = mapping->access_count
                          ? CALL_CUDA(cuMemSetAccess, mapping->address, mapping->bytes,
                                      mapping->access, mapping->access_count)
                          : CUDA_SUCCESS;
    if (result != CUDA_SUCCESS)
        CALL_CUDA(cuMemUnmap, mapping->address, mapping->bytes);
    return result;
}

static CUresult create_and_map_again(struct chunk *chunk)
{
    TRY(create_memory(chunk));
    for (const struct mapping *mapping = chunk->mappings; mapping; mapping = mapping->next) {
        CUresult result = map_again(mapping);
        if (result != CUDA_SUCCESS) {
            unmap_until(chunk, mapping);
            release_memory(chunk);
            return result;
        }
    }
    return CUDA_SUCCESS;
}

CUresult chunk_restore(struct chunk *chunk)
{
    if (!residency_take(chunk->share, chunk->bytes))
        return CUDA_ERROR_NOT_READY;
    CUresult result = create_and_map_again(chunk);
    if (result != CUDA_SUCCESS) {
        residency_give_back(chunk->share, chunk->bytes);
        return result;
    }
    chunk->is_resident = true;
    swapped_bytes -= chunk->bytes;
    return CUDA_SUCCESS;
}

void chunk_fix(struct chunk *chunk)
{
    unlink_chunk(chunk);
    chunk->is_fixed = true;
}

static void reset_after_fork(void)
{
    chunks_lock = (struct mutex){0};
    first_chunk = NULL;
    last_chunk = NULL;
    mappings = NULL;
    total_bytes = 0;
    swapped_bytes = 0;
}

__attribute__((constructor)) static void register_fork_handler(void)
{
    on_fork_in_child(reset_after_fork);
}
