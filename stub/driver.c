#include "driver.h"

#include <dlfcn.h>

#if defined(__x86_64__)
#define OLDEST_GLIBC "GLIBC_2.2.5"
#elif defined(__aarch64__)
#define OLDEST_GLIBC "GLIBC_2.17"
#endif

#define FUNCTION_NAME(symbol, ...) #symbol,
static const char *const names[FUNCTION_COUNT] = {
    CUDA_HOOKS(FUNCTION_NAME) NVML_HOOKS(FUNCTION_NAME) DRIVER_CALLS(FUNCTION_NAME)};

// Nothing here takes a lock: threads that race store the same value, and a lock held around dlopen
// could deadlock with a library constructor that calls a hook.
static void *_Atomic functions[FUNCTION_COUNT];

// A sanitizer's runtime calls dlsym before instrumented code is able to run.
__attribute__((no_sanitize("address", "undefined"))) void *(*real_dlsym(void))(void *, const char *)
{
    static void *_Atomic found;
    if (!found)
        found = dlvsym(RTLD_NEXT, "dlsym", OLDEST_GLIBC);
    return found;
}

static void *resolve(enum function_id id, int flags)
{
    // By its SONAME this finds the copy that the program has loaded, from whatever path. The handle
    // is kept, so that the program's dlclose cannot leave `functions` dangling.
    const char *soname = names[id][0] == 'c' ? "libcuda.so.1" : "libnvidia-ml.so.1";
    void *library = dlopen(soname, RTLD_LAZY | flags);
    void *function = library ? real_dlsym()(library, names[id]) : NULL;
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
