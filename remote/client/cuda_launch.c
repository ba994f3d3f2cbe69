// Kernel launches. Parameters are packed by the kernel's layout, which is fetched at its first
// launch and cached.
#include <stdlib.h>
#include <string.h>

#include "cuda.h"
#include "log.h"

static int fetch_layout(struct session *session, handle function,
                        const struct handle_metadata **layout)
{
    unsigned capacity = MAX_ARRAY / sizeof(struct parameter);
    unsigned count = capacity;
    SCOPED_FREE struct parameter *list = calloc(capacity, sizeof *list);
    CHECK_OR_FAIL(list, OUT_OF_MEMORY);
    int result = ask_layout(function, &count, list);
    if (result == CUDA_ERROR_NOT_SUPPORTED)
        LOG_ONCE("launching a kernel with kernelParams requires a driver for CUDA 12.4 or later on "
                 "the worker; upgrade the worker's driver");
    TRY(result);
    CHECK_OR_FAIL(count <= capacity, UNKNOWN);
    for (unsigned i = 0; i < count; i++)
        CHECK_OR_FAIL(list[i].offset + list[i].bytes <= MAX_PARAMETER_BYTES, UNKNOWN);
    *layout = metadata_add(session, function, list, count, sizeof *list);
    CHECK_OR_FAIL(*layout, OUT_OF_MEMORY);
    return CUDA_SUCCESS;
}

static int launch_listed(handle function, const struct launch *launch, const CUlaunchConfig *config,
                         void **parameters)
{
    struct session *session;
    TRY(session_get(&session));
    const struct handle_metadata *layout = metadata_find(session, function);
    if (!layout)
        TRY(fetch_layout(session, function, &layout));
    const struct parameter *list = (const void *)layout->data;
    size_t bytes = 0;
    for (size_t i = 0; i < layout->count; i++) {
        CHECK_ARGUMENT(parameters && parameters[i]);
        bytes = max_u64(bytes, (size_t)list[i].offset + list[i].bytes);
    }
    char packed[bytes + 1];
    memset(packed, 0, bytes);
    for (size_t i = 0; i < layout->count; i++)
        memcpy(packed + list[i].offset, parameters[i], list[i].bytes);
    return ask_launch(function, config->hStream, launch, packed, bytes, config->attrs,
                      config->numAttrs * sizeof *config->attrs);
}

static int launch_packed(handle function, const struct launch *launch, const CUlaunchConfig *config,
                         void **extra)
{
    const void *packed = NULL;
    const size_t *bytes = NULL;
    for (; (uintptr_t)*extra != CU_LAUNCH_PARAM_END_AS_INT; extra += 2) {
        if ((uintptr_t)*extra == CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT)
            packed = extra[1];
        else if ((uintptr_t)*extra == CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT)
            bytes = extra[1];
        else
            return CUDA_ERROR_INVALID_VALUE;
    }
    CHECK_ARGUMENT(!packed || (bytes && *bytes <= MAX_PARAMETER_BYTES));
    return ask_launch(function, config->hStream, launch, packed, packed ? *bytes : 0, config->attrs,
                      config->numAttrs * sizeof *config->attrs);
}

static int launch_kernel(enum launch_form form, CUfunction function, const CUlaunchConfig *given,
                         CUstream default_stream, void **parameters, void **extra)
{
    CHECK_ARGUMENT(given && !(parameters && extra));
    CHECK_ARGUMENT(given->numAttrs <= MAX_LAUNCH_ATTRIBUTES && (given->attrs || !given->numAttrs));
    for (unsigned i = 0; i < given->numAttrs; i++)
        if (!is_portable_launch_attribute(given->attrs[i].id))
            return UNSUPPORTED(
                "cuLaunchKernelEx with an event, graph node or access policy window attribute");
    CUlaunchConfig config = *given;
    config.hStream = OR_DEFAULT(config.hStream);
    struct launch launch = {{config.gridDimX, config.gridDimY, config.gridDimZ},
                            {config.blockDimX, config.blockDimY, config.blockDimZ},
                            config.sharedMemBytes,
                            form,
                            extra != NULL};
    return extra ? launch_packed((handle)function, &launch, &config, extra)
                 : launch_listed((handle)function, &launch, &config, parameters);
}

#define GEOMETRY                                                                                   \
    unsigned x, unsigned y, unsigned z, unsigned block_x, unsigned block_y, unsigned block_z,      \
        unsigned shared, CUstream stream
#define CONFIG (&(CUlaunchConfig){x, y, z, block_x, block_y, block_z, shared, stream, NULL, 0})

EXPORT_WITH_PER_THREAD(cuLaunchKernel, _ptsz,
                       (CUfunction code, GEOMETRY, void **parameters, void **extra),
                       launch_kernel(LAUNCH_PLAIN, code, CONFIG, default_stream, parameters, extra))
EXPORT_WITH_PER_THREAD(cuLaunchCooperativeKernel, _ptsz,
                       (CUfunction code, GEOMETRY, void **parameters),
                       launch_kernel(LAUNCH_COOPERATIVE, code, CONFIG, default_stream, parameters,
                                     NULL))
EXPORT_WITH_PER_THREAD(cuLaunchKernelEx, _ptsz,
                       (const CUlaunchConfig *config, CUfunction code, void **parameters,
                        void **extra),
                       launch_kernel(LAUNCH_EXTENDED, code, config, default_stream, parameters,
                                     extra))

// The worker cannot call back into the client, so a callback is supported only if it returns the
// same value for every block size.
CUresult cuOccupancyMaxPotentialBlockSizeWithFlags(int *grid, int *block, CUfunction function,
                                                   size_t (*shared_bytes_of)(int block),
                                                   size_t shared_bytes, int maximum, unsigned flags)
{
    enum { WARP = 32, LARGEST_BLOCK = 1024 };
    if (shared_bytes_of)
        shared_bytes = shared_bytes_of(WARP);
    for (int size = WARP; shared_bytes_of && size <= LARGEST_BLOCK; size += WARP)
        if (shared_bytes_of(size) != shared_bytes)
            return UNSUPPORTED(
                "cuOccupancyMaxPotentialBlockSize with a shared memory size callback");
    return ask_best_block(grid, block, function, shared_bytes, maximum, flags);
}

CUresult cuOccupancyMaxPotentialBlockSize(int *grid, int *block, CUfunction function,
                                          size_t (*shared_bytes_of)(int block), size_t shared_bytes,
                                          int maximum)
{
    return cuOccupancyMaxPotentialBlockSizeWithFlags(grid, block, function, shared_bytes_of,
                                                     shared_bytes, maximum, 0);
}
