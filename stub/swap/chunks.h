// The process's swappable memory. A chunk is one physical allocation of the VMM API, with a record
// of where it is mapped and who may access it. From that record it can be released, and later made
// again at the same addresses, so pointers and graphs stay valid.
#pragma once

#include <limits.h>

#include "core/share.h"
#include "swap_hooks.h"

struct mapping {
    CUdeviceptr address;
    size_t bytes, offset; // within the chunk
    struct chunk *chunk;
    struct mapping *next;  // of that chunk
    struct linear *linear; // the cuMemAlloc that it is a part of, if any
    CUmemAccessDesc *access;
    size_t access_count;
};

struct chunk {
    struct share *share;
    size_t bytes;
    CUmemAllocationProp properties;
    CUmemGenericAllocationHandle handle; // the driver's, while it is resident
    bool is_resident;
    bool is_copied; // its contents are in the host image, at `image_offset`
    uint64_t image_offset;
    bool is_fixed;       // something else can reach it, so it has become unswappable
    unsigned references; // by the application's handles; it also lives while it has a mapping
    struct mapping *mappings;
    struct chunk *previous, *next;
};

// Guards all chunks and mappings. It comes after contexts_lock, and the stub never waits for the
// application's work or for the hypervisor while it holds it. The driver's own unmap may.
extern struct mutex chunks_lock;

// The chunks that are not fixed, oldest first.
extern struct chunk *first_chunk;
#define EACH_CHUNK(chunk) for (struct chunk *chunk = first_chunk; chunk; chunk = chunk->next)

// These totals leave out fixed chunks, and need no lock.
uint64_t chunks_bytes(void);
bool chunks_any_swapped(void);

// ---- The caller holds chunks_lock ----

// Makes a resident chunk with one reference. Its bytes have been admitted: see allocation.h.
// Returns GPU_IS_FULL if the device has no memory free, since only that is worth waiting for.
#define GPU_IS_FULL ((CUresult)INT_MAX)
CUresult chunk_new(struct share *share, size_t bytes, const CUmemAllocationProp *properties,
                   struct chunk **chunk);

// Drops a reference. Freeing a chunk credits its bytes.
void chunk_unreference(struct chunk *chunk);

// The chunk must be resident.
CUresult chunk_map(struct chunk *chunk, CUdeviceptr address, size_t bytes, size_t offset,
                   struct mapping **mapping);

// Deletes a mapping, and with the last one a chunk that has no reference.
CUresult mapping_delete(struct mapping *mapping);

// Notes access that the driver has given, so that it is given again after a swap-in.
CUresult mapping_note_access(struct mapping *mapping, const CUmemAccessDesc *list, size_t count);

// Returns the first mapping that overlaps a range, or NULL.
struct mapping *first_mapping_in(CUdeviceptr address, size_t bytes);

// Releases a chunk's memory. Its contents are lost unless they are in the host image.
void chunk_evict(struct chunk *chunk);

// Makes and maps an evicted chunk's memory again, with no contents. Returns CUDA_ERROR_NOT_READY if
// the resident limit is too low.
CUresult chunk_restore(struct chunk *chunk);

// Makes a resident chunk unswappable. The caller has counted its bytes as such.
void chunk_fix(struct chunk *chunk);
