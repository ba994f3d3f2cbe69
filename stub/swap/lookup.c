// Gives a thunk to whoever looks up a function of the driver, by dlsym or by cuGetProcAddress.
#include "../lookup.h"

#include <dlfcn.h>

#include "core/swappable.h"
#include "functions.h"
#include "swap_hooks.h"

static void *thunk_address(void *handle, const char *symbol)
{
    (void)handle;
    void *thunk = thunk_of_symbol(symbol);
    return thunk ? thunk : thunk_of_unknown(driver_cuda_function(symbol));
}

// A sanitizer's runtime calls dlsym before instrumented code is able to run.
__attribute__((no_sanitize("address", "undefined"))) void *route_driver_symbol(void *handle,
                                                                               const char *symbol)
{
    if (symbol[0] != 'c' || symbol[1] != 'u' || symbol[2] < 'A' || symbol[2] > 'Z')
        return NULL;
    // Only the C library knows what comes next after our caller, and that may be the driver.
    if (handle == RTLD_NEXT)
        return driver_cuda_function(symbol) ? thunk_address : real_dlsym();
    void *found = real_dlsym()(handle, symbol);
    if (!found)
        return real_dlsym();
    if (found == thunk_of_symbol(symbol)) // a search of the global scope
        return driver_cuda_function(symbol) ? real_dlsym() : next_definition;
    driver_note_lookup(FN_cuInit, handle, real_dlsym()(handle, "cuInit"));
    return found == driver_cuda_function(symbol) ? thunk_address : real_dlsym();
}

static CUresult substitute(CUresult result, const char *name, void **function)
{
    if (result != CUDA_SUCCESS || !*function)
        return result;
    *function = thunk_of_found(name, *function);
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult swap_cuGetProcAddress(const char *name, void **function, int version, uint64_t flags)
{
    return substitute(CALL_CUDA(cuGetProcAddress, name, function, version, flags), name, function);
}

CUresult swap_cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                                  CUdriverProcAddressQueryResult *status)
{
    return substitute(CALL_CUDA(cuGetProcAddress_v2, name, function, version, flags, status), name,
                      function);
}
