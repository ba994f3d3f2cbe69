// The wire format between a remote client library and its worker-session process;
// docs/internals/remote-protocol.md describes the protocol. Both ends are 64-bit and little-endian,
// so structures are sent in their in-memory layout.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "abi/cuda_frameworks.h"
#include "abi/cuda_properties.h"
#include "abi/nvml_processes.h"
#include "util.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && sizeof(void *) == 8, "see above");

#define WIRE_MAGIC "prorata"

enum {
    WIRE_VERSION = 1,
    // Counts the additions to the table of calls. A client makes only the calls that its worker
    // has.
    WIRE_REVISION = 1,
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
    MAX_DEVICE_ATTRIBUTES = 192,
    MAX_TENSOR_MAP_RANK = 5,
    MAX_EVENT_BATCH = 32,
};

// ---- The handshake, which the Go package worker answers ----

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
    uint8_t key[16]; // the session that a call connection joins
    uint32_t pid;
    char program[16];
    char token[MAX_TOKEN];
};

struct welcome {
    char magic[8];
    uint16_t version, status;
    uint32_t timeout_ms;
    uint8_t key[16];
    char reason[127];
    uint8_t revision; // zero in a refusal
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
    uint16_t failed_call; // the call that `result` belongs to; maybe an earlier one-way call
    int64_t result;
    uint64_t deliveries; // this delivery's number, or the last one that the caller must await
    uint64_t settled;    // if no delivery is pending, how many have ever been requested
};

// ---- Arguments ----

// An opaque ID for a driver object. The low half is a table index, and the high half is a nonzero
// generation, so that a stale handle is never valid.
typedef uint64_t handle;

static inline uint32_t handle_index(handle id)
{
    return (uint32_t)id % MAX_HANDLES;
}

// The extent of a 3D copy: bytes per row, rows per slice, and slices. A linear range is one row.
struct shape {
    uint64_t width, height, depth;
};

// The start of a copy (an address, or an offset in a pinned block), with its row and slice strides.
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
    uint16_t packed_by_caller; // the parameters came through cuLaunchKernel's `extra`
};

struct parameter {
    uint16_t offset, bytes;
};

// JIT compiler options. The value of an option that points to a log buffer is sent as zero.
struct jit_options {
    uint64_t count;
    int32_t options[MAX_JIT_OPTIONS];
    uint64_t values[MAX_JIT_OPTIONS];
};

struct jit_report {
    uint64_t values[MAX_JIT_OPTIONS];
    char info[MAX_JIT_LOG], errors[MAX_JIT_LOG];
};

// Every attribute of a device, so that one round trip fetches them all.
struct device_attributes {
    int32_t values[MAX_DEVICE_ATTRIBUTES];
    uint8_t known[MAX_DEVICE_ATTRIBUTES];
};

// The arguments of cuTensorMapEncodeTiled, and its result.
struct tensor_tiling {
    uint64_t address, dimensions[MAX_TENSOR_MAP_RANK], strides[MAX_TENSOR_MAP_RANK];
    uint32_t rank, box[MAX_TENSOR_MAP_RANK], element_strides[MAX_TENSOR_MAP_RANK];
    int32_t data_type, interleave, swizzle, promotion, fill;
};

struct tensor_map {
    char bytes[sizeof(CUtensorMap)];
};

// These use saturating arithmetic, so a size that overflows fails every bounds check.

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

// Disjoint rows total no more than the region's span, which bounds the work of copying them.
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

// Rows are numbered consecutively across slices.
static inline uint64_t row_address(const struct region *region, uint64_t row)
{
    return region->place.address + row / region->shape.height * region->place.slice +
           row % region->shape.height * region->place.pitch;
}

// Reports whether a JIT option can cross the wire: it holds no address, or one that each end
// supplies itself.
static inline bool is_portable_jit_option(int option)
{
    return (option >= 0 && option <= CU_JIT_FAST_COMPILE) ||
           (option >= CU_JIT_LTO && option <= CU_JIT_FMA) ||
           (option >= CU_JIT_OPTIMIZE_UNUSED_DEVICE_VARIABLES &&
            option <= CU_JIT_OVERRIDE_DIRECTIVE_VALUES);
}

// A log buffer's size is given by the option with the next number.
static inline bool is_jit_log(int option)
{
    return option == CU_JIT_INFO_LOG_BUFFER || option == CU_JIT_ERROR_LOG_BUFFER;
}

// Reports whether a launch attribute can cross the wire. The others hold events, nodes or
// addresses.
static inline bool is_portable_launch_attribute(int id)
{
    return id == CU_LAUNCH_ATTRIBUTE_IGNORE ||
           id == CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT ||
           (id >= CU_LAUNCH_ATTRIBUTE_COOPERATIVE &&
            id <= CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) ||
           (id >= CU_LAUNCH_ATTRIBUTE_PRIORITY &&
            id <= CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION);
}

// Returns the size of a pointer attribute's value, or zero if the attribute is not supported.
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
