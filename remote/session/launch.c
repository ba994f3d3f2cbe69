// Kernels. Their parameters come packed, by a layout that the driver gives.
#include "session.h"

enum { MAX_PARAMETERS = MAX_ARRAY / sizeof(void *) };

struct layout {
    size_t count, bytes;
    struct parameter parameters[];
};

static int ask_parameter(const struct object *code, size_t index, size_t *offset, size_t *bytes)
{
    return code->kind == KIND_KERNEL
               ? DRIVER_CALL(cuKernelGetParamInfo, code->real, index, offset, bytes)
               : DRIVER_CALL(cuFuncGetParamInfo, code->real, index, offset, bytes);
}

// The driver tells the number of parameters only by refusing the one after the last.
int serve_layout(handle id, unsigned *count, struct parameter *list)
{
    FIND(code, id, KIND_CODE);
    size_t found = 0, end = 0, offset, bytes;
    int result;
    while (!(result = ask_parameter(&code, found, &offset, &bytes))) {
        REQUIRE(found < min_u64(*count, MAX_PARAMETERS) && offset + bytes <= MAX_PARAMETER_BYTES);
        list[found++] = (struct parameter){(uint16_t)offset, (uint16_t)bytes};
        end = max_u64(end, offset + bytes);
    }
    if (result != CUDA_ERROR_INVALID_VALUE)
        return result;
    HELD struct layout *layout = counted_new(sizeof *layout + found * sizeof *list);
    UNLESS(layout, OUT_OF_MEMORY);
    *layout = (struct layout){found, end};
    for (size_t i = 0; i < found; i++)
        layout->parameters[i] = list[i];
    handle_attach(id, layout);
    *count = (unsigned)found;
    return CUDA_SUCCESS;
}

static int start(const struct launch *launch, const CUlaunchConfig *c, CUfunction function,
                 void **parameters, void **extra)
{
    if (launch->form == LAUNCH_EXTENDED)
        return DRIVER_CALL(cuLaunchKernelEx, c, function, parameters, extra);
    if (launch->form == LAUNCH_COOPERATIVE)
        return DRIVER_CALL(cuLaunchCooperativeKernel, function, c->gridDimX, c->gridDimY,
                           c->gridDimZ, c->blockDimX, c->blockDimY, c->blockDimZ, c->sharedMemBytes,
                           c->hStream, parameters);
    return DRIVER_CALL(cuLaunchKernel, function, c->gridDimX, c->gridDimY, c->gridDimZ,
                       c->blockDimX, c->blockDimY, c->blockDimZ, c->sharedMemBytes, c->hStream,
                       parameters, extra);
}

int serve_launch(handle id, void *stream, const struct launch *launch, const void *packed,
                 size_t bytes, const void *attributes, size_t attribute_bytes)
{
    FIND(code, id, KIND_CODE);
    CUlaunchConfig config = {launch->grid[0],
                             launch->grid[1],
                             launch->grid[2],
                             launch->block[0],
                             launch->block[1],
                             launch->block[2],
                             launch->shared_bytes,
                             stream,
                             attribute_bytes ? (CUlaunchAttribute *)attributes : NULL,
                             (unsigned)(attribute_bytes / sizeof(CUlaunchAttribute))};
    for (unsigned i = 0; i < config.numAttrs; i++)
        UNLESS(is_portable_launch_attribute(config.attrs[i].id), NOT_SUPPORTED);
    if (launch->packed_by_caller) {
        void *extra[] = {(void *)CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT, (void *)packed,
                         (void *)CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT, &bytes,
                         (void *)CU_LAUNCH_PARAM_END_AS_INT};
        REQUIRE(bytes <= MAX_PARAMETER_BYTES);
        return start(launch, &config, code.real, NULL, bytes ? extra : NULL);
    }
    const struct layout *layout = code.counted;
    REQUIRE(layout && bytes == layout->bytes);
    void *parameters[layout->count + 1];
    for (size_t i = 0; i < layout->count; i++)
        parameters[i] = (char *)packed + layout->parameters[i].offset;
    return start(launch, &config, code.real, layout->count ? parameters : NULL, NULL);
}

int serve_best_block(int *grid, int *block, void *function, size_t shared_bytes, int most,
                     unsigned flags)
{
    return DRIVER_CALL(cuOccupancyMaxPotentialBlockSizeWithFlags, grid, block, function, NULL,
                       shared_bytes, most, flags);
}
