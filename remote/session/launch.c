// Kernel launches. Parameters arrive packed, in the layout that the driver reports.
#include "session.h"

enum { MAX_PARAMETERS = MAX_ARRAY / sizeof(void *) };

struct layout {
    size_t count, bytes;
    struct parameter parameters[];
};

static int ask_parameter(const struct object *code, size_t index, size_t *offset, size_t *bytes)
{
    return code->kind == KIND_KERNEL
               ? DRIVER_CALL(cuKernelGetParamInfo, code->driver_handle, index, offset, bytes)
               : DRIVER_CALL(cuFuncGetParamInfo, code->driver_handle, index, offset, bytes);
}

// The driver reveals the number of parameters only by rejecting the index after the last.
int serve_layout(handle id, unsigned *count, struct parameter *list)
{
    SCOPED_OBJECT(code, id, KIND_CODE);
    size_t found = 0;
    size_t end = 0;
    size_t offset;
    size_t bytes;
    while (true) {
        int result = ask_parameter(&code, found, &offset, &bytes);
        if (result == CUDA_ERROR_INVALID_VALUE)
            break;
        TRY(result);
        CHECK_ARGUMENT(found < min_u64(*count, MAX_PARAMETERS) &&
                       offset + bytes <= MAX_PARAMETER_BYTES);
        list[found++] = (struct parameter){(uint16_t)offset, (uint16_t)bytes};
        end = max_u64(end, offset + bytes);
    }

    SCOPED_REF struct layout *layout = refcounted_new(sizeof *layout + found * sizeof *list);
    CHECK_OR_FAIL(layout, OUT_OF_MEMORY);
    *layout = (struct layout){found, end};
    for (size_t i = 0; i < found; i++)
        layout->parameters[i] = list[i];
    handle_attach(id, layout);
    *count = (unsigned)found;
    return CUDA_SUCCESS;
}

static int call_launch(const struct launch *launch, const CUlaunchConfig *config,
                       CUfunction function, void **parameters, void **extra)
{
    if (launch->form == LAUNCH_EXTENDED)
        return DRIVER_CALL(cuLaunchKernelEx, config, function, parameters, extra);
    if (launch->form == LAUNCH_COOPERATIVE) {
        return DRIVER_CALL(cuLaunchCooperativeKernel, function, config->gridDimX, config->gridDimY,
                           config->gridDimZ, config->blockDimX, config->blockDimY,
                           config->blockDimZ, config->sharedMemBytes, config->hStream, parameters);
    }
    return DRIVER_CALL(cuLaunchKernel, function, config->gridDimX, config->gridDimY,
                       config->gridDimZ, config->blockDimX, config->blockDimY, config->blockDimZ,
                       config->sharedMemBytes, config->hStream, parameters, extra);
}

int serve_launch(handle id, void *stream, const struct launch *launch, const void *packed,
                 size_t bytes, const void *attributes, size_t attribute_bytes)
{
    SCOPED_OBJECT(code, id, KIND_CODE);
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
        CHECK_OR_FAIL(is_portable_launch_attribute(config.attrs[i].id), NOT_SUPPORTED);
    if (launch->packed_by_caller) {
        void *extra[] = {(void *)CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT, (void *)packed,
                         (void *)CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT, &bytes,
                         (void *)CU_LAUNCH_PARAM_END_AS_INT};
        CHECK_ARGUMENT(bytes <= MAX_PARAMETER_BYTES);
        return call_launch(launch, &config, code.driver_handle, NULL, bytes ? extra : NULL);
    }
    const struct layout *layout = code.data;
    CHECK_ARGUMENT(layout && bytes == layout->bytes);
    void *parameters[layout->count + 1];
    for (size_t i = 0; i < layout->count; i++)
        parameters[i] = (char *)packed + layout->parameters[i].offset;
    return call_launch(launch, &config, code.driver_handle, layout->count ? parameters : NULL,
                       NULL);
}

int serve_best_block(int *grid, int *block, void *function, size_t shared_bytes, int maximum,
                     unsigned flags)
{
    return DRIVER_CALL(cuOccupancyMaxPotentialBlockSizeWithFlags, grid, block, function, NULL,
                       shared_bytes, maximum, flags);
}
