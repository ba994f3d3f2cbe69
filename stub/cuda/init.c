// The cuInit hook. The driver reads CUDA_VISIBLE_DEVICES in cuInit and numbers devices by it, so
// for that one call the variable lists the tenant's UUIDs. No other function then needs its
// ordinals translated.
#include <stdlib.h>

#include "core/environment.h"
#include "core/tenant.h"
#include "driver.h"
#include "log.h"
#include "visible_devices.h"

static CUresult init_with_own_devices(unsigned flags)
{
    static char devices[DEVICE_LIST_SIZE];
    static char translated[VISIBLE_ENTRY_SIZE];
    unsigned count = tenant_list_devices(devices);
    char **entry = find_entry(environ, VISIBLE_PREFIX);
    char *original = entry ? *entry : NULL;
    const char *selection = original && strcmp(original, NO_DEVICES_ENTRY) != 0
                                ? original + strlen(VISIBLE_PREFIX)
                                : NULL;
    translate_selection(translated, devices, selection);
    if (selection && *selection && *selection != '-' && strcmp(translated, VISIBLE_PREFIX) == 0)
        LOG_ONCE("%s selects none of this tenant's %u GPU(s), which are numbered from 0; unset the "
                 "variable or correct it",
                 original, count);
    if (entry)
        *entry = translated;
    else if (putenv(translated) != 0)
        return CUDA_ERROR_OUT_OF_MEMORY;

    CUresult result = CALL_CUDA(cuInit, flags);

    if (original) {
        entry = find_entry(environ, VISIBLE_PREFIX);
        if (entry)
            *entry = original;
    } else {
        unsetenv("CUDA_VISIBLE_DEVICES");
    }
    return result;
}

CUresult cuInit(unsigned flags)
{
    // A profiler that the driver loads may call cuInit recursively.
    static bool done;
    static bool in_progress;

    if (!tenant_join())
        return CUDA_ERROR_NO_DEVICE;
    driver_resolve_cuda();
    SCOPED_MUTEX(&mutexes.init);
    if (done || in_progress)
        return CALL_CUDA(cuInit, flags);
    in_progress = true;
    CUresult result = init_with_own_devices(flags);
    in_progress = false;
    done = result == CUDA_SUCCESS;
    return result;
}
