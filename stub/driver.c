#include "driver.h"

#include <dlfcn.h>
#include <stddef.h>

#if defined(__x86_64__)
#define OLDEST_GLIBC "GLIBC_2.2.5"
#elif defined(__aarch64__)
#define OLDEST_GLIBC "GLIBC_2.17"
#endif

#define FUNCTION_NAME(symbol, ...) #symbol,
static const char *const names[FUNCTION_COUNT] = {EVERY_FUNCTION(FUNCTION_NAME)};

// Nothing here takes a lock: threads that race store the same value, and a lock held around dlopen
// could deadlock with a library constructor that calls a hook.
static void *_Atomic functions[FUNCTION_COUNT];

// A handle is never closed, so that the program's dlclose cannot leave `functions` dangling.
static struct library {
    const char *soname;
    void *_Atomic handle;
} cuda = {.soname = "libcuda.so.1"}, nvml = {.soname = "libnvidia-ml.so.1"};

// A sanitizer's runtime calls dlsym before instrumented code is able to run.
__attribute__((no_sanitize("address", "undefined"))) void *(*real_dlsym(void))(void *, const char *)
{
    static void *_Atomic found;
    if (!found)
        found = dlvsym(RTLD_NEXT, "dlsym", OLDEST_GLIBC);
    return found;
}

static struct library *library_of(enum function_id id)
{
    return names[id][0] == 'c' ? &cuda : &nvml;
}

static void *resolve(enum function_id id, int flags)
{
    // By its SONAME this finds the copy that the program has loaded, from whatever path.
    struct library *library = library_of(id);
    void *handle = library->handle;
    if (!handle && (handle = dlopen(library->soname, RTLD_LAZY | flags)))
        library->handle = handle;
    void *function = handle ? real_dlsym()(handle, names[id]) : NULL;
    if (function)
        functions[id] = function;
    else
        dlerror(); // the failure is ours, and not for the program to find
    return function;
}

void *driver_function(enum function_id id)
{
    void *function = functions[id];
    return function ? function : resolve(id, 0);
}

void *driver_function_if_loaded(enum function_id id)
{
    void *function = functions[id];
    return function ? function : resolve(id, RTLD_NOLOAD);
}

void driver_notice(enum function_id id, void *handle, void *address)
{
    struct library *library = library_of(id);
    Lmid_t namespace;
    if (driver_function_if_loaded(id) || library->handle || handle == RTLD_DEFAULT ||
        dlinfo(handle, RTLD_DI_LMID, &namespace) != 0 || namespace == LM_ID_BASE)
        return;
    void *found = dlmopen(namespace, library->soname, RTLD_LAZY | RTLD_NOLOAD);
    if (found && real_dlsym()(found, names[id]) == address)
        library->handle = found;
}
