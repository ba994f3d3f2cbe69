// Kernel launches. A few kernel names have an effect, which depends on their first parameter:
// - "spin" keeps the device busy for that many nanoseconds, and PyTorch's _sleep for that many
//   cycles.
// - "fault" reads an illegal address, which makes its context unusable.
// - the simulated cuBLAS's kernel multiplies the matrices that it describes.
// - "grow" adds that many bytes of overhead to its context.
// - "meet" keeps the device busy until another context has started one with the same number, as
//   NCCL's collective kernels do.
// - "add" has five: it adds a value to words of a range, and keeps the device busy.
#include <string.h>

#include "abi/cuda_launches.h"
#include "cuda_modules.h"
#include "cuda_work.h"

enum { MAX_BLOCK_THREADS = 1024, MAX_BLOCK_DEPTH = 64, MAX_GRID_HEIGHT = 65535, REGISTERS = 32 };
enum { MAX_PARAMETER_BYTES = 4096 };

static CUresult read_first(const CUDA_KERNEL_NODE_PARAMS *launch, void *value, size_t bytes)
{
    const void *first = launch->kernelParams ? launch->kernelParams[0] : NULL;
    for (void **pair = launch->extra; pair && (uintptr_t)*pair != CU_LAUNCH_PARAM_END_AS_INT;
         pair += 2) {
        if ((uintptr_t)*pair == CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT)
            first = pair[1];
        else
            CHECK_ARGUMENT((uintptr_t)*pair == CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT &&
                           *(size_t *)pair[1] >= bytes);
    }
    CHECK_ARGUMENT(first);
    memcpy(value, first, bytes);
    return CUDA_SUCCESS;
}

static CUresult first_parameter(const CUDA_KERNEL_NODE_PARAMS *launch, uint64_t *value)
{
    return read_first(launch, value, sizeof *value);
}

static CUresult read_addition(const CUDA_KERNEL_NODE_PARAMS *launch, struct work *work)
{
    uint64_t values[ADD_PARAMETERS];
    if (!launch->kernelParams)
        TRY(read_first(launch, values, sizeof values));
    for (int i = 0; launch->kernelParams && i < ADD_PARAMETERS; i++) {
        CHECK_ARGUMENT(launch->kernelParams[i]);
        memcpy(&values[i], launch->kernelParams[i], sizeof *values);
    }
    struct addition addition = {values[0], values[1], values[2], values[3]};
    CHECK_ARGUMENT(!addition.bytes ||
                   (addition.stride && (addition.address | addition.stride) % sizeof *values == 0));
    work->kernel.action = ACTION_ADD;
    work->kernel.addition = addition;
    work->kernel.duration = values[4];
    return CUDA_SUCCESS;
}

CUresult kernel_work(const CUDA_KERNEL_NODE_PARAMS *launch, CUcontext context, struct work *work)
{
    CUfunction function = launch->func ? launch->func : (CUfunction)launch->kern;
    TRY(function_in(context, &function));
    uint64_t threads = (uint64_t)launch->blockDimX * launch->blockDimY;
    CHECK_ARGUMENT(threads && threads <= MAX_BLOCK_THREADS &&
                   launch->blockDimZ - 1 < MAX_BLOCK_DEPTH &&
                   threads * launch->blockDimZ <= MAX_BLOCK_THREADS);
    CHECK_ARGUMENT(launch->gridDimX - 1 < INT32_MAX && launch->gridDimY - 1 < MAX_GRID_HEIGHT &&
                   launch->gridDimZ - 1 < MAX_GRID_HEIGHT);
    CHECK_ARGUMENT(launch->sharedMemBytes <= function->shared_bytes);
    CHECK_ARGUMENT(!launch->kernelParams || !launch->extra);
    if (function->stack_bytes)
        TRY(grow_stacks(context, function->stack_bytes));
    if (function->behavior == TOTAL)
        return total_work(function, launch, work);
    work->type = CU_GRAPH_NODE_TYPE_KERNEL;
    work->kernel.blocks = (uint64_t)launch->gridDimX * launch->gridDimY * launch->gridDimZ;
    work->kernel.duration = 0;
    work->kernel.growth = 0;
    work->kernel.meeting = 0;
    work->kernel.action = function->behavior == FAULT ? ACTION_FAULT : ACTION_NONE;
    switch (function->behavior) {
    case ADD:
        return read_addition(launch, work);
    case MULTIPLY:
        work->kernel.action = ACTION_MULTIPLY;
        CHECK_ARGUMENT(function->parameter_count &&
                       function->parameters[0].bytes == sizeof work->kernel.product);
        TRY(read_first(launch, &work->kernel.product, sizeof work->kernel.product));
        work->kernel.duration = product_duration(&work->kernel.product);
        return CUDA_SUCCESS;
    case SPIN_CYCLES:
        TRY(first_parameter(launch, &work->kernel.duration));
        work->kernel.duration = sat_mul(work->kernel.duration, 1000000) / CLOCK_KHZ;
        return CUDA_SUCCESS;
    case SPIN:
        return first_parameter(launch, &work->kernel.duration);
    case GROW:
        return first_parameter(launch, &work->kernel.growth);
    case MEET:
        return first_parameter(launch, &work->kernel.meeting);
    default:
        return CUDA_SUCCESS;
    }
}

static CUresult launch(CUfunction function, const CUlaunchConfig *config, CUstream default_stream,
                       void **parameters, void **extra)
{
    TRY(check_initialized());
    CHECK_ARGUMENT(config);
    CUstream stream = OR_DEFAULT(config->hStream);
    TRY(usable_stream(&stream));
    struct work work;
    TRY(kernel_work(
        &(CUDA_KERNEL_NODE_PARAMS){function, config->gridDimX, config->gridDimY, config->gridDimZ,
                                   config->blockDimX, config->blockDimY, config->blockDimZ,
                                   config->sharedMemBytes, parameters, extra, NULL, NULL},
        stream->object.context, &work));
    return submit(stream, &work);
}

#define GEOMETRY                                                                                   \
    unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,         \
        unsigned block_z, unsigned shared_bytes, CUstream stream
#define CONFIG                                                                                     \
    (&(CUlaunchConfig){grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream,    \
                       NULL, 0})

DEFINE_WITH_PER_THREAD(cuLaunchKernel, _ptsz,
                       (CUfunction function, GEOMETRY, void **parameters, void **extra),
                       launch(function, CONFIG, default_stream, parameters, extra))
DEFINE_WITH_PER_THREAD(cuLaunchCooperativeKernel, _ptsz,
                       (CUfunction function, GEOMETRY, void **parameters),
                       launch(function, CONFIG, default_stream, parameters, NULL))
DEFINE_WITH_PER_THREAD(cuLaunchKernelEx, _ptsz,
                       (const CUlaunchConfig *config, CUfunction function, void **parameters,
                        void **extra),
                       launch(function, config, default_stream, parameters, extra))

CUresult cuLaunchCooperativeKernelMultiDevice(CUDA_LAUNCH_PARAMS *launches, unsigned count,
                                              unsigned flags)
{
    TRY(check_initialized());
    CHECK_ARGUMENT(launches && count && flags <= 3);
    for (const CUDA_LAUNCH_PARAMS *part = launches; part < launches + count; part++)
        CHECK_OR_FAIL(object_is(part->hStream, KIND_STREAM), INVALID_HANDLE);
    for (const CUDA_LAUNCH_PARAMS *part = launches; part < launches + count; part++) {
        TRY(cuLaunchCooperativeKernel(part->function, part->gridDimX, part->gridDimY,
                                      part->gridDimZ, part->blockDimX, part->blockDimY,
                                      part->blockDimZ, part->sharedMemBytes, part->hStream,
                                      part->kernelParams));
    }
    return CUDA_SUCCESS;
}

static CUresult check_function(CUfunction function)
{
    TRY(check_initialized());
    return object_is(function, KIND_FUNCTION) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function)
{
    TRY(check_function(function));
    CHECK_ARGUMENT(value && attribute <= CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE);
    const struct device *device = function->module->object.context->device;
    int version = (int)(10 * device->capability_major + device->capability_minor);
    const int values[CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE + 1] = {
        [CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = MAX_BLOCK_THREADS,
        [CU_FUNC_ATTRIBUTE_NUM_REGS] = REGISTERS,
        [CU_FUNC_ATTRIBUTE_PTX_VERSION] = version,
        [CU_FUNC_ATTRIBUTE_BINARY_VERSION] = version,
        [CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES] = (int)function->shared_bytes,
    };
    *value = values[attribute];
    return CUDA_SUCCESS;
}

// Attributes before the shared memory size are read-only, and those after it are hints.
CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value)
{
    TRY(check_function(function));
    CHECK_ARGUMENT(attribute >= CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES &&
                   attribute <= CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE);
    if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) {
        CHECK_ARGUMENT(value >= 0 &&
                       value <= max_shared_bytes(function->module->object.context->device));
        function->shared_bytes = (unsigned)value;
    }
    return CUDA_SUCCESS;
}

CUresult cuFuncSetCacheConfig(CUfunction function, int preference)
{
    TRY(check_function(function));
    CHECK_ARGUMENT(preference >= 0 && preference <= 3);
    return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, CUfunction function,
                                                              int block_threads,
                                                              size_t shared_bytes, unsigned flags)
{
    TRY(check_function(function));
    CHECK_ARGUMENT(blocks && block_threads > 0 && flags <= 1);
    uint64_t shared = (uint64_t)max_shared_bytes(function->module->object.context->device);
    uint64_t by_threads = THREADS_PER_MULTIPROCESSOR / round_up((uint64_t)block_threads, 32);
    uint64_t by_shared =
        (shared + RESERVED_SHARED_BYTES) / sat_add(shared_bytes, RESERVED_SHARED_BYTES);
    bool can_launch = block_threads <= MAX_BLOCK_THREADS && shared_bytes <= function->shared_bytes;
    *blocks = can_launch
                  ? (int)min_u64(min_u64(by_threads, by_shared), MAX_BLOCKS_PER_MULTIPROCESSOR)
                  : 0;
    return CUDA_SUCCESS;
}

// ---- The launch calls of CUDA 3, which use the state that has been set on the function ----

CUresult cuFuncSetBlockShape(CUfunction function, int x, int y, int z)
{
    TRY(check_function(function));
    CHECK_ARGUMENT(x > 0 && y > 0 && z > 0 && z <= MAX_BLOCK_DEPTH &&
                   (int64_t)x * y <= MAX_BLOCK_THREADS / z);
    return CUDA_SUCCESS;
}

CUresult cuParamSetSize(CUfunction function, unsigned bytes)
{
    TRY(check_function(function));
    CHECK_ARGUMENT(bytes <= MAX_PARAMETER_BYTES);
    return CUDA_SUCCESS;
}

CUresult cuParamSetv(CUfunction function, int offset, void *value, unsigned bytes)
{
    TRY(check_function(function));
    CHECK_ARGUMENT(value && offset >= 0 && (uint64_t)offset + bytes <= MAX_PARAMETER_BYTES);
    if (!offset && bytes >= sizeof function->first_parameter)
        memcpy(&function->first_parameter, value, sizeof function->first_parameter);
    return CUDA_SUCCESS;
}

CUresult cuLaunchGridAsync(CUfunction function, int width, int height, CUstream stream)
{
    TRY(check_function(function));
    return cuLaunchKernel(function, (unsigned)width, (unsigned)height, 1, 1, 1, 1, 0, stream,
                          (void *[ADD_PARAMETERS]){&function->first_parameter}, NULL);
}

CUresult cuLaunchGrid(CUfunction function, int width, int height)
{
    return cuLaunchGridAsync(function, width, height, NULL);
}

CUresult cuLaunch(CUfunction function)
{
    return cuLaunchGrid(function, 1, 1);
}
