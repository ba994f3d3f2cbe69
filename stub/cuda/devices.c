// Matches CUDA's device ordinals with the tenant's shares by UUID, and caches the result.
#include "devices.h"

#include <stdio.h>
#include <string.h>

#include "core/overhead.h"
#include "core/tenant.h"
#include "log.h"

// Compares CUDA's binary UUID with NVML's text, such as "GPU-1a2b3c4d-...".
static bool same_uuid(const CUuuid *binary, const char *text)
{
    text += strlen("GPU-");
    for (size_t i = 0; i < sizeof binary->bytes; i++) {
        char digits[3];
        snprintf(digits, sizeof digits, "%02x", (unsigned char)binary->bytes[i]);
        if (*text == '-')
            text++;
        if (strncasecmp(text, digits, 2) != 0)
            return false;
        text += 2;
    }
    return true;
}

static CUresult match_device(struct tenant *tenant, CUdevice device, struct share **share)
{
    // Only the _v2 function distinguishes a MIG instance from its GPU.
    CUuuid uuid;
    CUresult result = driver_function(FN_cuDeviceGetUuid_v2)
                          ? CALL_CUDA(cuDeviceGetUuid_v2, &uuid, device)
                          : CALL_CUDA(cuDeviceGetUuid, &uuid, device);
    if (result != CUDA_SUCCESS)
        return result;
    for (*share = tenant->shares; *share < tenant->shares + tenant->share_count; ++*share)
        if (same_uuid(&uuid, (*share)->device->uuid))
            return CUDA_SUCCESS;
    LOG_ONCE("CUDA device %d is not one of this tenant's GPUs", device);
    return CUDA_ERROR_INVALID_DEVICE;
}

CUresult find_share(CUdevice device, struct share **share)
{
    static struct share *_Atomic by_ordinal[TENANT_MAX_DEVICES];

    struct tenant *tenant = tenant_join();
    if (!tenant)
        return CUDA_ERROR_NO_DEVICE;
    if (device < 0 || device >= TENANT_MAX_DEVICES)
        return CUDA_ERROR_INVALID_DEVICE;
    *share = by_ordinal[device];
    if (!*share) {
        TRY(match_device(tenant, device, share));
        by_ordinal[device] = *share;
    }
    return CUDA_SUCCESS;
}

CUresult share_of_device(CUdevice device, struct share **share)
{
    TRY(find_share(device, share));
    if ((*share)->whole)
        *share = NULL;
    return CUDA_SUCCESS;
}

CUresult share_of_context(struct share **share)
{
    CUdevice device;
    TRY(CALL_CUDA(cuCtxGetDevice, &device));
    TRY(share_of_device(device, share));
    if (*share && !(*share)->contexts)
        overhead_adopt_context(*share);
    return CUDA_SUCCESS;
}

CUresult share_of_location(CUmemLocation location, CUmemAllocationType type, struct share **share)
{
    *share = NULL;
    if (location.type == CU_MEM_LOCATION_TYPE_DEVICE)
        return share_of_device(location.id, share);
    if (type != CU_MEM_ALLOCATION_TYPE_MANAGED)
        return CUDA_SUCCESS;
    // Managed memory migrates to the device that touches it, whatever its preferred location.
    return share_of_context(share) == CUDA_SUCCESS ? CUDA_SUCCESS : share_of_device(0, share);
}
