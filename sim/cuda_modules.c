// Modules and libraries. Each adds to its context's memory overhead.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda_modules.h"
#include "product.h"

enum { MODULE_BYTES = 2 * MiB, DEFAULT_SHARED_BYTES = 48 << 10 };

static int64_t cost_of(const char *image)
{
    static const char key[] = "hidden=";
    const char *found = strstr(image, key);
    uint64_t more = found ? strtoull(found + strlen(key), NULL, 10) : 0;
    return MODULE_BYTES + (int64_t)(more < 1ULL << 60 ? more : 1ULL << 60);
}

static void drop_module(void *object)
{
    CUmodule module = object;
    for (CUfunction function = module->functions, next; function; function = next) {
        next = function->next;
        free(function->name);
        free(function->parameters);
        object_delete(function);
    }
    drop_variables(module);
    free(module->image);
    if (module->object.context)
        context_add_overhead(module->object.context, -module->overhead_bytes);
}

static CUresult load(CUmodule *loaded, CUcontext context, int64_t bytes)
{
    NEW_OBJECT(CUmodule, module, KIND_MODULE, context, drop_module);
    if (state->options & OPTION_REAL_MEMORY) {
        module->lazy_bytes = bytes - MODULE_BYTES;
        bytes = MODULE_BYTES;
    }
    CUresult result = context_add_overhead(context, bytes);
    if (result != CUDA_SUCCESS) {
        object_delete(module);
        return result;
    }
    module->overhead_bytes = bytes;
    *loaded = module;
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    ENTER();
    CUcontext context;
    TRY(current_context(&context));
    CHECK_ARGUMENT(module && image);
    TRY(load(module, context, cost_of(image)));
    CUresult result = keep_image(*module, image);
    if (result != CUDA_SUCCESS)
        object_delete(*module);
    return result;
}

DEFINE_ALIAS(cuModuleLoadFatBinary, cuModuleLoadData, (CUmodule * module, const void *image),
             (module, image))

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, int *options,
                            void **values)
{
    CHECK_ARGUMENT(!count || (options && values));
    return cuModuleLoadData(module, image);
}

CUresult read_image(const char *path, char **image, size_t *bytes)
{
    CHECK_ARGUMENT(path);
    FILE *file = fopen(path, "rbe");
    CHECK_OR_FAIL(file, FILE_NOT_FOUND);
    long size = fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
    rewind(file);
    *image = size >= 0 && size < INT32_MAX ? calloc(1, (size_t)size + 1) : NULL;
    *bytes = *image ? fread(*image, 1, (size_t)size, file) : 0;
    fclose(file);
    return *image ? CUDA_SUCCESS : CUDA_ERROR_FILE_NOT_FOUND;
}

CUresult cuModuleLoad(CUmodule *module, const char *path)
{
    char *image;
    size_t bytes;
    TRY(check_initialized());
    TRY(read_image(path, &image, &bytes));
    CUresult result = cuModuleLoadData(module, image);
    free(image);
    return result;
}

CUresult cuModuleUnload(CUmodule module)
{
    ENTER();
    CHECK_OR_FAIL(object_is(module, KIND_MODULE) && !module->library, INVALID_HANDLE);
    object_delete(module);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetLoadingMode(int *mode)
{
    TRY(check_initialized());
    CHECK_ARGUMENT(mode);
    *mode = CU_MODULE_LAZY_LOADING;
    return CUDA_SUCCESS;
}

static enum behavior behavior_of(const char *name)
{
    if (strcmp(name, "spin") == 0)
        return SPIN;
    if (strcmp(name, "grow") == 0)
        return GROW;
    if (strcmp(name, "meet") == 0)
        return MEET;
    if (strcmp(name, "total") == 0)
        return TOTAL;
    if (strcmp(name, "add") == 0)
        return ADD;
    if (strcmp(name, "fault") == 0)
        return FAULT;
    if (strcmp(name, PRODUCT_KERNEL) == 0)
        return MULTIPLY;
    // This is the end of the mangled name of torch.cuda._sleep's kernel.
    return strstr(name, "11spin_kernelEl") ? SPIN_CYCLES : IDLE;
}

static CUresult find(CUfunction *found, CUmodule module, enum kind kind, const char *name)
{
    ENTER();
    CHECK_ARGUMENT(found && name);
    CHECK_OR_FAIL(object_is(module, kind), INVALID_HANDLE);
    for (*found = module->functions; *found; *found = (*found)->next)
        if (strcmp((*found)->name, name) == 0)
            return CUDA_SUCCESS;
    if (module->lazy_bytes)
        TRY(context_add_overhead(module->object.context, module->lazy_bytes));
    module->overhead_bytes += module->lazy_bytes;
    module->lazy_bytes = 0;
    NEW_OBJECT(CUfunction, function, kind == KIND_MODULE ? KIND_FUNCTION : KIND_KERNEL, NULL, NULL);
    function->name = strdup(name);
    if (!function->name) {
        object_delete(function);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    function->behavior = behavior_of(name);
    function->shared_bytes = DEFAULT_SHARED_BYTES;
    function->module = module;
    read_parameters(function);
    function->stack_bytes = state->options & OPTION_REAL_MEMORY ? read_stack_bytes(function) : 0;
    function->next = module->functions;
    module->functions = function;
    *found = function;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    return find(function, module, KIND_MODULE, name);
}

static CUresult module_in(CUcontext context, CUmodule library, CUmodule *found)
{
    FOR_EACH_OBJECT (CUmodule, module, KIND_MODULE) {
        if (module->library == library && module->object.context == context) {
            *found = module;
            return CUDA_SUCCESS;
        }
    }
    TRY(load(found, context, library->overhead_bytes));
    (*found)->library = library;
    return CUDA_SUCCESS;
}

static void drop_library(void *library)
{
    FOR_EACH_OBJECT (CUmodule, module, KIND_MODULE) {
        if (module->library == library)
            object_delete(module);
    }
    drop_module(library);
}

// A library needs no context. It goes into each at first use, and without real memory into the
// current one at once.
CUresult cuLibraryLoadData(CUlibrary *loaded, const void *image, int *jit_options,
                           void **jit_values, unsigned jit_count, int *options, void **values,
                           unsigned count)
{
    ENTER();
    CHECK_ARGUMENT(loaded && image);
    CHECK_ARGUMENT((!jit_count || (jit_options && jit_values)) && (!count || (options && values)));
    NEW_OBJECT(CUmodule, library, KIND_LIBRARY, NULL, drop_library);
    library->overhead_bytes = cost_of(image);
    CUcontext context;
    CUmodule module;
    CUresult result = keep_image(library, image);
    bool is_lazy = state->options & OPTION_REAL_MEMORY;
    if (result == CUDA_SUCCESS && !is_lazy && current_context(&context) == CUDA_SUCCESS)
        result = module_in(context, library, &module);
    if (result == CUDA_SUCCESS)
        *loaded = (CUlibrary)library;
    else
        object_delete(library);
    return result;
}

CUresult cuLibraryLoadFromFile(CUlibrary *library, const char *path, int *jit_options,
                               void **jit_values, unsigned jit_count, int *options, void **values,
                               unsigned count)
{
    char *image;
    size_t bytes;
    TRY(check_initialized());
    TRY(read_image(path, &image, &bytes));
    CUresult result = cuLibraryLoadData(library, image, jit_options, jit_values, jit_count, options,
                                        values, count);
    free(image);
    return result;
}

CUresult cuLibraryUnload(CUlibrary library)
{
    ENTER();
    CHECK_ARGUMENT(object_is(library, KIND_LIBRARY));
    object_delete(library);
    return CUDA_SUCCESS;
}

CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name)
{
    CUfunction found;
    TRY(find(kernel ? &found : NULL, (CUmodule)library, KIND_LIBRARY, name));
    *kernel = (CUkernel)found;
    return CUDA_SUCCESS;
}

CUresult cuLibraryGetModule(CUmodule *module, CUlibrary library)
{
    ENTER();
    CUcontext context;
    TRY(current_context(&context));
    CHECK_ARGUMENT(module);
    CHECK_OR_FAIL(object_is(library, KIND_LIBRARY), INVALID_HANDLE);
    return module_in(context, (CUmodule)library, module);
}

CUresult function_in(CUcontext context, CUfunction *function)
{
    if (object_is(*function, KIND_FUNCTION))
        return (*function)->module->object.context == context ? CUDA_SUCCESS
                                                              : CUDA_ERROR_INVALID_HANDLE;
    ENTER();
    CUmodule module;
    CHECK_OR_FAIL(object_is(*function, KIND_KERNEL), INVALID_HANDLE);
    TRY(module_in(context, (*function)->module, &module));
    return cuModuleGetFunction(function, module, (*function)->name);
}

CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel)
{
    CUcontext context;
    TRY(current_context(&context));
    CHECK_ARGUMENT(function);
    CHECK_OR_FAIL(object_is(kernel, KIND_KERNEL), INVALID_HANDLE);
    *function = (CUfunction)kernel;
    return function_in(context, function);
}
