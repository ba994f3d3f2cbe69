// The kernels and variables that the compiler's start-up code registers, by their host addresses.
// PyTorch registers hundreds of fatbins and uses a few, so each is loaded only at its first use.
#include <stdatomic.h>

#include "image.h"
#include "runtime.h"

enum { BUCKETS = 1 << 14 };

struct fatbin {
    const void *image;
    CUlibrary library; // once it is loaded
    struct symbol *symbols;
};

struct symbol {
    const void *host_address;
    const char *name; // in the application's own memory
    bool is_kernel;
    struct fatbin *fatbin;
    struct instance *_Atomic instances;
    struct symbol *next_in_bucket, *next_in_fatbin;
};

// A symbol in one context.
struct instance {
    struct context context;
    union {
        struct function function;
        struct variable variable;
    };
    struct instance *next;
};

static struct symbol *buckets[BUCKETS];
static pthread_mutex_t table_mutex = PTHREAD_MUTEX_INITIALIZER;

// Loading is slow, so it has a lock of its own, and other threads go on launching.
static pthread_mutex_t load_mutex = PTHREAD_MUTEX_INITIALIZER;

// A forked child cannot use CUDA, but it still loads and unloads shared libraries.
static void reset_after_fork(void)
{
    table_mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

__attribute__((constructor)) static void prepare(void)
{
    pthread_atfork(NULL, NULL, reset_after_fork);
}

static struct symbol **bucket_of(const void *host_address)
{
    return &buckets[((uintptr_t)host_address * 0x9e3779b97f4a7c15 >> 32) % BUCKETS];
}

// Registration cannot report an error. A symbol that is missing fails when it is used.
static void add_symbol(void **handle, const void *host_address, const char *name, bool is_kernel)
{
    struct fatbin *fatbin = (struct fatbin *)handle;
    struct symbol *symbol = fatbin ? malloc(sizeof *symbol) : NULL;
    if (!symbol)
        return;
    SCOPED_MUTEX(&table_mutex);
    struct symbol **bucket = bucket_of(host_address);
    *symbol =
        (struct symbol){host_address, name, is_kernel, fatbin, NULL, *bucket, fatbin->symbols};
    *bucket = symbol;
    fatbin->symbols = symbol;
}

static void remove_symbol(struct symbol *symbol)
{
    SCOPED_MUTEX(&table_mutex);
    struct symbol **link = bucket_of(symbol->host_address);
    while (*link != symbol)
        link = &(*link)->next_in_bucket;
    *link = symbol->next_in_bucket;
    for (struct instance *instance = symbol->instances, *next; instance; instance = next) {
        next = instance->next;
        free(instance);
    }
    free(symbol);
}

static struct symbol *symbol_at(const void *host_address, bool is_kernel)
{
    SCOPED_MUTEX(&table_mutex);
    struct symbol *symbol = *bucket_of(host_address);
    while (symbol && (symbol->host_address != host_address || symbol->is_kernel != is_kernel))
        symbol = symbol->next_in_bucket;
    return symbol;
}

static struct instance *instance_in(const struct symbol *symbol, const struct context *context)
{
    struct instance *instance = symbol->instances;
    while (instance && (instance->context.handle != context->handle ||
                        instance->context.epoch != context->epoch))
        instance = instance->next;
    return instance;
}

static cudaError_t resolve(const struct symbol *symbol, struct instance *instance)
{
    struct fatbin *fatbin = symbol->fatbin;
    CUlibrary library = fatbin->library;
    if (!library)
        TRY(cuLibraryLoadData(&library, fatbin->image, NULL, NULL, 0, NULL, NULL, 0));
    fatbin->library = library;
    if (!symbol->is_kernel)
        return cuLibraryGetGlobal(&instance->variable.address, &instance->variable.bytes, library,
                                  symbol->name);
    CUkernel kernel;
    TRY(cuLibraryGetKernel(&kernel, library, symbol->name));
    return cuKernelGetFunction(&instance->function.handle, kernel);
}

static cudaError_t find_instance(const void *host_address, bool is_kernel, struct instance **found)
{
    struct context context;
    TRY(enter_context(&context));
    struct symbol *symbol = symbol_at(host_address, is_kernel);
    if (!symbol)
        return is_kernel ? cudaErrorInvalidDeviceFunction : cudaErrorInvalidSymbol;
    *found = instance_in(symbol, &context);
    if (*found)
        return cudaSuccess;
    SCOPED_MUTEX(&load_mutex);
    *found = instance_in(symbol, &context);
    if (*found)
        return cudaSuccess;
    struct instance resolved = {.context = context, .next = symbol->instances};
    TRY(resolve(symbol, &resolved));
    *found = malloc(sizeof resolved);
    REQUIRE(*found, MemoryAllocation);
    **found = resolved;
    symbol->instances = *found;
    return cudaSuccess;
}

cudaError_t find_function(const void *host_address, struct function **function)
{
    struct instance *instance;
    TRY(find_instance(host_address, true, &instance));
    *function = &instance->function;
    return cudaSuccess;
}

cudaError_t find_variable(const void *host_address, struct variable *variable)
{
    struct instance *instance;
    TRY(find_instance(host_address, false, &instance));
    *variable = instance->variable;
    return cudaSuccess;
}

// ---- The calls that nvcc and clang generate ----

#define UNUSED __attribute__((unused))

EXPORT void **__cudaRegisterFatBinary(void *wrapper)
{
    struct fatbin *fatbin = calloc(1, sizeof *fatbin);
    if (fatbin)
        fatbin->image = image_unwrapped(wrapper);
    return (void **)fatbin;
}

EXPORT void __cudaRegisterFatBinaryEnd(UNUSED void **handle)
{
}

// This runs at dlclose, and at exit, when the driver is about to free everything anyway.
EXPORT void __cudaUnregisterFatBinary(void **handle)
{
    struct fatbin *fatbin = (struct fatbin *)handle;
    if (!fatbin)
        return;
    for (struct symbol *symbol = fatbin->symbols, *next; symbol; symbol = next) {
        next = symbol->next_in_fatbin;
        remove_symbol(symbol);
    }
    if (fatbin->library && is_running())
        cuLibraryUnload(fatbin->library);
    free(fatbin);
}

EXPORT void __cudaRegisterFunction(void **handle, const char *host_function,
                                   UNUSED char *device_function, const char *name,
                                   UNUSED int thread_limit, UNUSED dim3 *thread, UNUSED dim3 *block,
                                   UNUSED dim3 *block_size, UNUSED dim3 *grid_size,
                                   UNUSED int *warp_size)
{
    add_symbol(handle, host_function, name, true);
}

EXPORT void __cudaRegisterVar(void **handle, char *host_variable, UNUSED char *device_address,
                              const char *name, UNUSED int is_extern, UNUSED size_t bytes,
                              UNUSED int is_constant, UNUSED int is_global)
{
    add_symbol(handle, host_variable, name, false);
}
