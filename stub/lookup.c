// Routes run-time symbol lookups (dlsym and cuGetProcAddress) to the stub's hooks.
#include "lookup.h"

#include <dlfcn.h>
#include <string.h>

#include "core/swappable.h"
#include "core/tenant.h"
#include "driver.h"
#include "log.h"
#include "opencl.h"

struct hook {
    enum function_id id;
    const char *symbol;
    void *function;
    const char *base_name; // CUDA only, like `since`
    int since;
    bool accounts_memory;
};

#define ENTRY_ROW(symbol, base_name, since) {FN_##symbol, #symbol, symbol, base_name, since, false},
#define MEMORY_ROW(symbol, base_name, since) {FN_##symbol, #symbol, symbol, base_name, since, true},
#define NVML_ROW(symbol) {FN_##symbol, #symbol, symbol, NULL, 0, false},
static const struct hook hooks[] = {ENTRY_HOOKS(ENTRY_ROW) TIMING_HOOKS(ENTRY_ROW)
                                        MEMORY_HOOKS(MEMORY_ROW) NVML_HOOKS(NVML_ROW)};
static const struct hook *const hooks_end = hooks + sizeof hooks / sizeof *hooks;

static bool is_needed(const struct hook *hook)
{
    return !hook->accounts_memory || !tenant_is_whole();
}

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

void *next_definition(void *handle, const char *symbol)
{
    (void)handle;
    // `volatile` prevents a tail call, so the search starts after this library and not after our
    // caller.
    void *volatile found = real_dlsym()(RTLD_NEXT, symbol);
    return found;
}

// Returns the function that dlsym.S should jump to. A hook replaces only the driver's function: the
// same name in another library, or a name that this driver lacks, resolves as it would without the
// stub.
__attribute__((no_sanitize("address", "undefined"))) void *route_dlsym(void *handle,
                                                                       const char *symbol)
{
    opencl_note_lookup(symbol);
    void *route = SWAPPABLE ? route_driver_symbol(handle, symbol) : NULL;
    if (route)
        return route;
    const struct hook *hook = handle == RTLD_NEXT ? NULL : hook_by_symbol(symbol);
    void *found = hook ? real_dlsym()(handle, symbol) : NULL;
    if (!found)
        return real_dlsym();
    if (found == hook->function) // a search of the global scope found the preloaded hook
        return driver_function_if_loaded(hook->id) ? real_dlsym() : next_definition;
    driver_note_lookup(hook->id, handle, found);
    return found == driver_function_if_loaded(hook->id) && is_needed(hook) ? hook_address
                                                                           : real_dlsym();
}

// Reports whether a hook wraps this driver function: either the driver exports it under the hook's
// symbol, or returns it for the CUDA version that added that symbol. Matching by address, and not
// by the requested version, means that a newer driver's new signature is never mistaken for an old
// one.
static bool hook_matches(const struct hook *hook, void *function)
{
    if (driver_function(hook->id) == function)
        return true;
    uint64_t flags =
        strstr(hook->symbol, "_pt") ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM : 0;
    void *known = NULL;
    CALL_CUDA(cuGetProcAddress, hook->base_name, &known, hook->since, flags);
    return known == function;
}

// Replaces the function that the driver has found with its hook, if it has one.
static CUresult substitute(CUresult result, const char *name, void **function, int version)
{
    if (result != CUDA_SUCCESS || !*function)
        return result;
    bool hooked_in_some_version = false;
    for (const struct hook *hook = hooks; hook < hooks_end; hook++) {
        // Match by prefix, since a name can resolve to a longer one: cuGraphInstantiate now means
        // cuGraphInstantiateWithFlags.
        if (!hook->base_name || strncmp(hook->base_name, name, strlen(name)) != 0)
            continue;
        if (hook_matches(hook, *function)) {
            if (is_needed(hook))
                *function = hook->function;
            return result;
        }
        hooked_in_some_version |= strcmp(hook->base_name, name) == 0;
    }
    if (hooked_in_some_version)
        log_debug("%s of CUDA version %d is not intercepted", name, version);
    return result;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, uint64_t flags)
{
    return substitute(CALL_CUDA(cuGetProcAddress, name, function, version, flags), name, function,
                      version);
}

CUresult cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                             CUdriverProcAddressQueryResult *status)
{
    return substitute(CALL_CUDA(cuGetProcAddress_v2, name, function, version, flags, status), name,
                      function, version);
}
