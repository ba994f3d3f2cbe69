// What passes between a remote library and its process on the worker; docs/remote-protocol.md tells
// the rest. Both ends are little-endian and of 64 bits, so a structure goes as it lies in memory.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "abi/cuda_code.h"
#include "abi/cuda_nodes.h"
#include "abi/cuda_queries.h"
#include "abi/cuda_volumes.h"
#include "abi/nvml_processes.h"
#include "util.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && sizeof(void *) == 8, "see above");

#define WIRE_MAGIC "prorata"

enum {
    WIRE_VERSION = 1,
    MAX_TOKEN = 256,
    MAX_CONNS = 256,
    MAX_HANDLES = 1 << 20,
    MAX_BODY = 64 << 10,  // of a request or a reply
    MAX_ARRAY = 48 << 10, // a string, a text or a list in a body
    MAX_CHUNK = 1 << 20,  // of a REPLY_DATA
    MAX_PARAMETER_BYTES = 32764,
    MAX_LAUNCH_ATTRIBUTES = 32,
    MAX_JIT_OPTIONS = 40,
    MAX_JIT_LOG = 12 << 10,
    MAX_GRAPH_TRANSFERS = 512,
};

// ---- The greeting, which worker/greeting.go answers ----

enum role { ROLE_CUDA = 1, ROLE_NVML, ROLE_CALLS };
enum handshake_status {
    HANDSHAKE_OK,
    HANDSHAKE_WRONG_VERSION,
    HANDSHAKE_WRONG_TOKEN,
    HANDSHAKE_UNAVAILABLE
};

struct hello {
    char magic[8];
    uint16_t version, role, conn, token_bytes;
    uint8_t key[16]; // of the client that a lane joins
    uint32_t pid;
    char program[16];
    char token[MAX_TOKEN];
};

struct welcome {
    char magic[8];
    uint16_t version, status;
    uint32_t timeout_ms;
    uint8_t key[16];
    char reason[128];
};

// ---- Frames ----

struct request {
    uint32_t bytes; // of the body
    uint16_t call;
    uint16_t wants_reply;
    uint64_t bulk; // bytes that follow the body
};

enum reply_kind { REPLY_RESULT, REPLY_DATA, REPLY_DELIVERY };

struct reply {
    uint32_t bytes; // of the body
    uint16_t kind;
    uint16_t failed_call; // the call that the result is of, which may be an earlier one-way call
    int64_t result;
    uint64_t deliveries; // the number of this delivery, or of the last that the caller must await
    uint64_t settled;    // if no delivery is outstanding, how many have ever been asked for
};

// ---- Arguments ----

// Stands for one of the driver's objects. The low half is an index, and the high half is not zero.
typedef uint64_t handle;

static inline uint32_t handle_index(handle id)
{
    return (uint32_t)id % MAX_HANDLES;
}

// Rows of bytes, in slices. A plain range is one row.
struct shape {
    uint64_t width, height, depth;
};

// An address, or an offset in a pinned block, with the distances between rows and between slices.
struct place {
    handle pinned;
    uint64_t address, pitch, slice;
};

struct region {
    struct place place;
    struct shape shape;
};

// A copy from or to pinned memory that a graph makes.
struct transfer {
    struct region region;
    uint64_t to_host;
};

enum launch_form { LAUNCH_PLAIN, LAUNCH_COOPERATIVE, LAUNCH_EXTENDED };

struct launch {
    uint32_t grid[3], block[3], shared_bytes;
    uint16_t form;
    uint16_t packed_by_caller; // the `extra` form
};

struct parameter {
    uint16_t offset, bytes;
};

// The value of an option that names a log's buffer is zero.
struct jit_options {
    uint64_t count;
    int32_t options[MAX_JIT_OPTIONS];
    uint64_t values[MAX_JIT_OPTIONS];
};

struct jit_report {
    uint64_t values[MAX_JIT_OPTIONS];
    char info[MAX_JIT_LOG], errors[MAX_JIT_LOG];
};

// These saturate, so a size that overflows fits nowhere.

static inline uint64_t volume(struct shape shape)
{
    return sat_mul(sat_mul(shape.width, shape.height), shape.depth);
}

// The distance from a region's first byte to just past its last.
static inline uint64_t span(const struct region *region)
{
    struct shape shape = region->shape;
    if (!volume(shape))
        return 0;
    return sat_add(sat_add(sat_mul(shape.depth - 1, region->place.slice),
                           sat_mul(shape.height - 1, region->place.pitch)),
                   shape.width);
}

// Rows that do not overlap are no more than their span, which bounds the work on them.
static inline bool rows_are_disjoint(const struct region *region)
{
    struct shape shape = region->shape;
    struct region slice = {region->place, {shape.width, shape.height, 1}};
    return (shape.height <= 1 || region->place.pitch >= shape.width) &&
           (shape.depth <= 1 || region->place.slice >= span(&slice));
}

static inline bool region_fits(const struct region *region, uint64_t bytes)
{
    return rows_are_disjoint(region) && sat_add(region->place.address, span(region)) <= bytes;
}

// Counts rows through all the slices.
static inline uint64_t row_address(const struct region *region, uint64_t row)
{
    return region->place.address + row / region->shape.height * region->place.slice +
           row % region->shape.height * region->place.pitch;
}

// Only these carry no address, or have one that each end supplies for itself.
static inline bool is_portable_jit_option(int option)
{
    return (option >= 0 && option <= CU_JIT_FAST_COMPILE) ||
           (option >= CU_JIT_LTO && option <= CU_JIT_FMA) ||
           (option >= CU_JIT_OPTIMIZE_UNUSED_DEVICE_VARIABLES &&
            option <= CU_JIT_OVERRIDE_DIRECTIVE_VALUES);
}

// The option that gives a log's size has the next number.
static inline bool is_jit_log(int option)
{
    return option == CU_JIT_INFO_LOG_BUFFER || option == CU_JIT_ERROR_LOG_BUFFER;
}

// The others hold events, nodes or addresses.
static inline bool is_portable_launch_attribute(int id)
{
    return id == CU_LAUNCH_ATTRIBUTE_IGNORE ||
           id == CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT ||
           (id >= CU_LAUNCH_ATTRIBUTE_COOPERATIVE &&
            id <= CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) ||
           (id >= CU_LAUNCH_ATTRIBUTE_PRIORITY &&
            id <= CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION);
}

// The size of the attribute's value, or zero for one that is not served.
static inline size_t pointer_attribute_bytes(int attribute)
{
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return sizeof(unsigned);
    case CU_POINTER_ATTRIBUTE_CONTEXT:
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        return sizeof(uint64_t);
    default:
        return 0;
    }
}
