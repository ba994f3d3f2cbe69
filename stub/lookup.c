// Leads programs that look functions up at run time to the hooks.
#include <dlfcn.h>
#include <string.h>

#include "driver.h"

struct hook {
    enum function_id id;
    const char *symbol;
    void *function;
    const char *base_name; // CUDA only, as is the next
    int since;
};

#define CUDA_ROW(symbol, base_name, since) {FN_##symbol, #symbol, symbol, base_name, since},
#define NVML_ROW(symbol) {FN_##symbol, #symbol, symbol, NULL, 0},
static const struct hook hooks[] = {CUDA_HOOKS(CUDA_ROW) NVML_HOOKS(NVML_ROW)};
static const struct hook *const hooks_end = hooks + sizeof hooks / sizeof *hooks;

static const struct hook *hook_by_symbol(const char *symbol)
{
    if (strncmp(symbol, "cu", 2) != 0 && strncmp(symbol, "nvml", 4) != 0)
        return NULL;
    for (const struct hook *hook = hooks; hook < hooks_end; hook++)
        if (strcmp(hook->symbol, symbol) == 0)
            return hook;
    return NULL;
}

static void *hook_address(void *handle, const char *symbol)
{
    (void)handle;
    return hook_by_symbol(symbol)->function;
}

// Called by dlsym.S. A hook stands in for the driver's function only: the same name in another
// library, or a name that this driver lacks, gets the answer that it would get without the stub.
__attribute__((no_sanitize("address", "undefined"))) void *route_dlsym(void *handle,
                                                                       const char *symbol)
{
    // A search of the global scope meets the preloaded hooks by itself.
    if (handle == RTLD_NEXT || handle == RTLD_DEFAULT)
        return real_dlsym();
    const struct hook *hook = hook_by_symbol(symbol);
    if (!hook)
        return real_dlsym();
    void *drivers = driver_function_if_loaded(hook->id);
    return drivers && real_dlsym()(handle, symbol) == drivers ? hook_address : real_dlsym();
}

static const struct hook *hook_by_version(const char *base_name, int version)
{
    const struct hook *newest = NULL;
    for (const struct hook *hook = hooks; hook < hooks_end; hook++)
        if (hook->base_name && hook->since <= version && strcmp(hook->base_name, base_name) == 0)
            newest = !newest || hook->since > newest->since ? hook : newest;
    return newest;
}

// Replaces the function that the driver has found with its hook, if it has one.
static void substitute(const char *base_name, void **function, int version, uint64_t flags)
{
    const struct hook *hook = *function ? hook_by_version(base_name, version) : NULL;
    if (!hook)
        return;
    if (version > CUDA_NEWEST_KNOWN) {
        // The name may have come to mean a function with other parameters.
        void *known = NULL;
        CALL_CUDA(cuGetProcAddress_v2, base_name, &known, hook->since, flags, NULL);
        if (known != *function)
            return;
    }
    *function = hook->function;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, uint64_t flags)
{
    CUresult result = CALL_CUDA(cuGetProcAddress, name, function, version, flags);
    if (result == CUDA_SUCCESS)
        substitute(name, function, version, flags);
    return result;
}

CUresult cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                             CUdriverProcAddressQueryResult *status)
{
    CUresult result = CALL_CUDA(cuGetProcAddress_v2, name, function, version, flags, status);
    if (result == CUDA_SUCCESS)
        substitute(name, function, version, flags);
    return result;
}
