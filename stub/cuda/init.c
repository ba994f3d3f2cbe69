// The driver reads CUDA_VISIBLE_DEVICES in cuInit and numbers devices by it, so for that one call
// the variable lists the tenant's UUIDs. No other function then needs its ordinals translated.
#include <stdlib.h>

#include "core/environment.h"
#include "core/tenant.h"
#include "driver.h"
#include "log.h"
#include "visible_devices.h"

static CUresult init_with_own_devices(unsigned flags)
{
    static char devices[DEVICE_LIST_SIZE], translated[VISIBLE_SIZE];
    unsigned count = tenant_list_devices(devices);
    char **entry = find_entry(environ, VISIBLE), *original = entry ? *entry : NULL;
    const char *selection =
        original && strcmp(original, PLACEHOLDER) != 0 ? original + strlen(VISIBLE) : NULL;
    translate_selection(translated, devices, selection);
    if (selection && *selection && *selection != '-' && strcmp(translated, VISIBLE) == 0)
        SAY_ONCE("%s selects none of this tenant's %u device(s), which count from 0", original,
                 count);
    if (entry)
        *entry = translated;
    else if (putenv(translated) != 0)
        return CUDA_ERROR_OUT_OF_MEMORY;

    CUresult result = CALL_CUDA(cuInit, flags);

    if (!original)
        unsetenv("CUDA_VISIBLE_DEVICES");
    else if ((entry = find_entry(environ, VISIBLE)))
        *entry = original;
    return result;
}

CUresult cuInit(unsigned flags)
{
    static bool done, under_way; // a profiler that the driver loads may call cuInit in turn

    if (!tenant_join())
        return CUDA_ERROR_NO_DEVICE;
    driver_resolve_cuda();
    LOCK(&mutexes.init);
    if (done || under_way)
        return CALL_CUDA(cuInit, flags);
    under_way = true;
    CUresult result = init_with_own_devices(flags);
    under_way = false;
    done = result == CUDA_SUCCESS;
    return result;
}
