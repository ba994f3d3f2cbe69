// Blocks, which are allocated address ranges, and the memory behind them.
#pragma once

#include "cuda_work.h"

enum {
    GRANULE = 2 * MiB,       // the granularity of mappings
    RESERVE_STEP = 32 * MiB, // the step by which pools and graph memory grow
};

// What the VMM calls take with strict memory. The first three add up to a published figure.
enum {
    CREATE_NS = 100000,
    MAP_NS = 30000,
    SET_ACCESS_NS = 100000,
    UNMAP_NS = 100000,
    RELEASE_NS = 30000,
};

// The host memory that backs device memory. It is mapped on first use.
struct store {
    char *contents;
    size_t bytes;
    bool poisoned; // what has not been written reads as poison, and not as zeros
    bool shared;
    int fd; // if shared
};

enum block_kind {
    BLOCK_NONE,
    BLOCK_PLAIN,
    BLOCK_MANAGED,
    BLOCK_PINNED,
    BLOCK_REGISTERED,
    BLOCK_POOLED,
    BLOCK_GRAPH,
    BLOCK_RESERVED,
    BLOCK_OPENED, // another process's, by an IPC handle
    BLOCK_VARIABLE,
};

struct block {
    enum block_kind kind;
    CUdeviceptr address;
    struct store store;
    CUcontext context; // the context whose destruction frees it, if any
    CUdevice ordinal;
    bool freed; // by cuMemFreeAsync, which has yet to run
    union {
        CUmemoryPool pool;
        struct mapping **granules; // of a reservation
        struct {
            const struct device *device;               // NULL on the host
            unsigned references;                       // by nodes and executable graphs
            bool live, freed_by_owner, freed_by_other; // as of the work that has been queued
            bool backed; // with strict memory: live, as of the work that has run
        } graph;
        struct {
            CUipcMemHandle *handle;
            unsigned count;
        } opened;
    };
    struct block *next_free;
};

// ---- cuda_blocks.c ----

// Returns a size-aligned block whose addresses are not valid on the host, or NULL.
struct block *device_block(enum block_kind kind, size_t bytes);

// Returns a block that the host can access too: new memory, or the caller's `memory` for
// BLOCK_REGISTERED.
struct block *host_block(enum block_kind kind, size_t bytes, void *memory);

bool is_device_address(CUdeviceptr address);
struct block *block_containing(CUdeviceptr address);
struct block *block_at(CUdeviceptr address, enum block_kind kind);
void block_delete(struct block *block);
void each_block_of(CUcontext context, void (*visit)(struct block *));

// ---- cuda_store.c ----

CUresult store_open(struct store *store);

// What is about to happen to some bytes. PREFAULT leaves them as they are.
enum intent { READ, UPDATE, OVERWRITE, PREFAULT };

// Finds the bytes at an offset, and shortens `bytes` to what is contiguous there.
CUresult store_contents(struct store *store, size_t offset, enum intent intent, size_t *bytes,
                        char **contents);

// Gives host memory its pages now, without changing it.
void prefault(void *memory, size_t bytes);

// Moves a store into a memfd that other processes can map. The file starts with an extra page for a
// header.
CUresult store_share(struct store *store);
CUresult store_adopt(struct store *store, int fd);
void store_close(struct store *store);

// ---- cuda_memory.c ----

// Allocate and free device memory, which may be managed. A NULL device is the host, whose memory is
// unlimited.
CUresult memory_allocate(const struct device *device, uint64_t bytes, bool managed);
void memory_free(const struct device *device, uint64_t bytes, bool managed);

void free_memory_of(CUcontext context);

// Freeing has two halves, which for cuMemFreeAsync with strict memory are apart. The first ends the
// accounting of any pointer that can be freed, and returns work for the second.
CUresult begin_free(CUdeviceptr pointer, struct work *work);

// Makes the addresses that some work allocates or frees valid or invalid, and releases its block.
void complete_memory_work(const struct work *work);

// ---- cuda_pointers.c ----

bool is_managed_block(const struct block *block);

// ---- cuda_pools.c ----

CUresult pool_properties(CUmemoryPool pool, CUmemPoolProps *properties);
CUresult pool_allocate(CUmemoryPool pool, CUcontext context, CUdeviceptr *pointer, size_t bytes);

// Returns a block's bytes to its pool. The caller deletes the block.
void pool_free(struct block *block);

// Trims every pool to its release threshold.
void pools_release(void);

// ---- cuda_physical.c and cuda_mappings.c ----

// A physical allocation from cuMemCreate. It lives while it has a handle or a mapping.
struct physical {
    struct object object;
    CUmemAllocationProp properties;
    const struct device *device;
    struct store store;
    unsigned handles, mappings;
    bool imported, exported;
    uint32_t export_index, export_serial;
};

CUresult physical_at(CUmemGenericAllocationHandle handle, struct physical **physical);
bool is_tile_pool(const struct physical *physical);
void physical_unmap(struct physical *physical);

struct mapping {
    struct physical *physical;
    CUdeviceptr address;
    size_t bytes;
    uint8_t access[MAX_DEVICES + 1]; // CUmemAccess_flags, by ordinal and then for the host
    CUmemAccess_flags last_access;   // the union of the last call's, used without strict memory
};

struct mapping *mapping_containing(CUdeviceptr address);

// ---- cuda_graphs.c and cuda_graph_memory.c ----

struct CUgraphNode_st {
    struct object object;
    CUgraph graph;
    CUgraphNode next;
    struct work work;
    CUmemPoolProps properties; // of an allocation
};

struct CUgraph_st {
    struct object object;
    CUgraphNode first, last;
    size_t count;
    bool has_memory, is_child, instantiated;
};

CUresult graph_add(CUgraph graph, const struct work *work);
CUresult graph_add_allocation(CUgraph graph, CUDA_MEM_ALLOC_NODE_PARAMS *parameters);
CUresult graph_add_free(CUgraph graph, CUdeviceptr pointer);

static inline bool is_memory_work(const struct work *work)
{
    return work->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC || work->type == CU_GRAPH_NODE_TYPE_MEM_FREE;
}

// Reserves the peak memory of these operations, assuming that their allocations from an earlier
// launch are freed first.
CUresult graph_memory_reserve(const struct work *works, size_t count);
void graph_memory_set_live(struct block *block, bool live);
void graph_memory_forget(struct block *block);
