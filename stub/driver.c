// Loads the driver's libraries and caches the addresses of their functions.
#include "driver.h"

#include <dlfcn.h>
#include <stddef.h>

#include "core/next_symbol.h"

// These were in libdl until glibc 2.34, and a process without libdl never reaches a call to them.
// As weak, unversioned references they need nothing from the tenant's image but its C library.
#define FROM_LIBDL(name)                                                                           \
    extern __typeof__(name) name __attribute__((weak));                                            \
    __asm__(".symver " #name ", " #name "@")

FROM_LIBDL(dlerror);
FROM_LIBDL(dlinfo);
FROM_LIBDL(dlmopen);
FROM_LIBDL(dlopen);
FROM_LIBDL(dlvsym);

#if defined(__x86_64__)
#define OLDEST_GLIBC "GLIBC_2.2.5"
#elif defined(__aarch64__)
#define OLDEST_GLIBC "GLIBC_2.17"
#endif

#define FUNCTION_NAME(symbol, ...) #symbol,
static const char *const names[FUNCTION_COUNT] = {CACHED_FUNCTIONS(FUNCTION_NAME)};

// Nothing here takes a lock: threads that race store the same value, and a lock held around dlopen
// could deadlock with a library constructor that calls a hook.
void *_Atomic driver_functions[FUNCTION_COUNT];
#define MISSING ((void *)driver_functions) // the library is open and lacks the function

// A handle is never closed, so that the application's dlclose cannot leave the table dangling.
static struct library {
    const char *soname;
    void *_Atomic handle;
} cuda = {.soname = "libcuda.so.1"}, nvml = {.soname = "libnvidia-ml.so.1"};

// A sanitizer's runtime calls dlsym before instrumented code is able to run.
__attribute__((no_sanitize("address", "undefined"))) void *(*real_dlsym(void))(void *, const char *)
{
    static void *_Atomic found;
    if (!found)
        found = dlvsym ? dlvsym(RTLD_NEXT, "dlsym", OLDEST_GLIBC) : next_function("dlsym"); // musl
    return found;
}

static struct library *library_of(enum function_id id)
{
    return names[id][0] == 'c' ? &cuda : &nvml;
}

static void *resolve(enum function_id id, int flags)
{
    // Opening by SONAME finds the copy that the process has already loaded, from whatever path.
    struct library *library = library_of(id);
    void *handle = library->handle;
    if (!handle) {
        handle = dlopen(library->soname, RTLD_LAZY | flags);
        if (handle)
            library->handle = handle;
    }
    void *function = handle ? real_dlsym()(handle, names[id]) : NULL;
    if (handle)
        driver_functions[id] = function ? function : MISSING;
    if (!function)
        dlerror(); // clear it, so that the application does not see our error
    return function;
}

static void *find_function(enum function_id id, int flags)
{
    void *function = driver_functions[id];
    if (function == MISSING)
        return NULL;
    return function ? function : resolve(id, flags);
}

void *driver_function(enum function_id id)
{
    return find_function(id, 0);
}

void *driver_function_if_loaded(enum function_id id)
{
    return find_function(id, RTLD_NOLOAD);
}

void *driver_cuda_function(const char *symbol)
{
    if (!driver_function_if_loaded(FN_cuInit))
        return NULL;
    void *function = real_dlsym()(cuda.handle, symbol);
    if (!function)
        dlerror();
    return function;
}

void *driver_opencl_function(const char *symbol)
{
    void *handle = dlopen("libnvidia-opencl.so.1", RTLD_LAZY | RTLD_NOLOAD);
    void *function = handle ? real_dlsym()(handle, symbol) : NULL;
    if (!function)
        dlerror();
    return function;
}

static void *_Atomic pthread_create_found;

void *driver_pthread_create(void)
{
    return pthread_create_found;
}

static void resolve_pthread_create(void)
{
    // Search the global scope first, so that a sanitizer's or profiler's wrapper is used.
    void *found = real_dlsym()(RTLD_DEFAULT, "pthread_create");
    if (!found)
        found = real_dlsym()(cuda.handle, "pthread_create");
    if (!found)
        dlerror();
    pthread_create_found = found;
}

void driver_resolve_cuda(void)
{
    for (enum function_id id = 0; id < FUNCTION_COUNT; id++) {
        if (library_of(id) == &cuda)
            driver_function(id);
        if (!cuda.handle)
            return; // there is no driver
    }
    if (!pthread_create_found)
        resolve_pthread_create();
}

void driver_note_lookup(enum function_id id, void *handle, void *address)
{
    struct library *library = library_of(id);
    Lmid_t namespace;
    if (!dlmopen || driver_function_if_loaded(id) || library->handle || handle == RTLD_DEFAULT ||
        dlinfo(handle, RTLD_DI_LMID, &namespace) != 0 || namespace == LM_ID_BASE)
        return;
    void *found = dlmopen(namespace, library->soname, RTLD_LAZY | RTLD_NOLOAD);
    if (found && real_dlsym()(found, names[id]) == address)
        library->handle = found;
}
