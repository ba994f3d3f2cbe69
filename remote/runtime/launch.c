// Kernel launches.
#include "runtime.h"

enum { MAX_BLOCK_THREADS = 1024, MAX_BLOCK_DEPTH = 64, MAX_GRID_HEIGHT = 65535 };

enum launch_form { PLAIN, COOPERATIVE, EXTENDED };

// These limits are the same on every GPU. A remote driver would report a breach only later.
static bool fits_any_gpu(dim3 grid, dim3 block)
{
    uint64_t plane = (uint64_t)block.x * block.y;
    return plane && plane <= MAX_BLOCK_THREADS && block.z - 1 < MAX_BLOCK_DEPTH &&
           plane * block.z <= MAX_BLOCK_THREADS && grid.x - 1 < INT32_MAX &&
           grid.y - 1 < MAX_GRID_HEIGHT && grid.z - 1 < MAX_GRID_HEIGHT;
}

static cudaError_t launch(enum launch_form form, const void *kernel,
                          const cudaLaunchConfig_t *config, void **parameters,
                          CUstream default_stream)
{
    struct function *function;
    TRY(find_function(kernel, &function));
    REQUIRE(config, InvalidValue);
    dim3 grid = config->gridDim;
    dim3 block = config->blockDim;
    if (!fits_any_gpu(grid, block))
        return LIBRARY_MAJOR == 12 ? cudaErrorInvalidConfiguration : cudaErrorInvalidValue;
    REQUIRE(config->dynamicSmemBytes <= UINT32_MAX, InvalidValue);
    unsigned shared_bytes = (unsigned)config->dynamicSmemBytes;
    CUstream stream = OR_DEFAULT(config->stream);
    if (form == PLAIN)
        return cuLaunchKernel(function->handle, grid.x, grid.y, grid.z, block.x, block.y, block.z,
                              shared_bytes, stream, parameters, NULL);
    if (form == COOPERATIVE)
        return cuLaunchCooperativeKernel(function->handle, grid.x, grid.y, grid.z, block.x, block.y,
                                         block.z, shared_bytes, stream, parameters);
    CUlaunchConfig extended = {grid.x,          grid.y,  grid.z,
                               block.x,         block.y, block.z,
                               shared_bytes,    stream,  (CUlaunchAttribute *)config->attrs,
                               config->numAttrs};
    return cuLaunchKernelEx(&extended, function->handle, parameters, NULL);
}

#define GEOMETRY dim3 grid, dim3 block, void **parameters, size_t shared_bytes, CUstream stream
#define CONFIG (&(cudaLaunchConfig_t){grid, block, shared_bytes, stream, NULL, 0})

STREAM_API(cudaLaunchKernel, _ptsz, (const void *kernel, GEOMETRY),
           launch(PLAIN, kernel, CONFIG, parameters, default_stream))
STREAM_API(cudaLaunchCooperativeKernel, _ptsz, (const void *kernel, GEOMETRY),
           launch(COOPERATIVE, kernel, CONFIG, parameters, default_stream))
STREAM_API(cudaLaunchKernelExC, _ptsz,
           (const cudaLaunchConfig_t *config, const void *kernel, void **parameters),
           launch(EXTENDED, kernel, config, parameters, default_stream))

// ---- The calls that the compiler generates for kernel<<<...>>>(...) ----

// A launch's arguments may themselves launch kernels, so the configurations form a stack.
enum { MAX_NESTED_LAUNCHES = 16 };
static _Thread_local cudaLaunchConfig_t configs[MAX_NESTED_LAUNCHES];
static _Thread_local size_t depth;

// Any result but zero makes the generated code skip the launch.
EXPORT unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes,
                                            CUstream stream)
{
    if (depth == MAX_NESTED_LAUNCHES)
        return (unsigned)record_error(cudaErrorMemoryAllocation);
    configs[depth++] = *CONFIG;
    return 0;
}

static cudaError_t pop_config(dim3 *grid, dim3 *block, size_t *shared_bytes, CUstream *stream)
{
    REQUIRE(depth, MissingConfiguration);
    const cudaLaunchConfig_t *config = &configs[--depth];
    *grid = config->gridDim;
    *block = config->blockDim;
    *shared_bytes = config->dynamicSmemBytes;
    *stream = config->stream;
    return cudaSuccess;
}

API(__cudaPopCallConfiguration, (dim3 * grid, dim3 *block, size_t *shared_bytes, void *stream),
    pop_config(grid, block, shared_bytes, stream))

// Generated code passes this handle only to __cudaLaunchKernel, so the host address serves as one.
EXPORT cudaError_t __cudaGetKernel(const void **handle, const void *kernel)
{
    *handle = kernel;
    return cudaSuccess;
}

STREAM_API(__cudaLaunchKernel, _ptsz, (const void *handle, GEOMETRY),
           launch(PLAIN, handle, CONFIG, parameters, default_stream))
