// The driver reads CUDA_VISIBLE_DEVICES in cuInit and numbers devices by it, so for that one call
// the variable lists the tenant's UUIDs. No other function then needs its ordinals translated.
#include "cuda_devices.h"

#include <ctype.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"
#include "tenant.h"

#define VARIABLE "CUDA_VISIBLE_DEVICES"

// A tenant starts with this entry. It names no device, so a tenant that has lost the stub, say to
// a template that sets LD_PRELOAD, sees no GPU instead of all of them.
#define PLACEHOLDER VARIABLE "=prorata-stub-not-loaded"

// The environment is edited in place: bash, for one, replaces setenv with a function that does not
// work before main, and swapping a pointer is safe while other threads read.
static char **find_entry(void)
{
    for (char **entry = environ; entry && *entry; entry++)
        if (strncmp(*entry, VARIABLE "=", sizeof VARIABLE) == 0)
            return entry;
    return NULL;
}

// Frameworks count devices by parsing the variable, so it must be right before main runs. Only a
// tenant's first process has work to do here; the rest inherit the result.
__attribute__((constructor)) static void replace_placeholder(void)
{
    static char ordinals[sizeof VARIABLE + TENANT_MAX_DEVICES * sizeof "63,"];
    char **entry = find_entry();
    if (!entry || strcmp(*entry, PLACEHOLDER) != 0)
        return;
    unsigned count = tenant_peek_device_count();
    char *end = stpcpy(ordinals, VARIABLE);
    for (unsigned i = 0; i < count; i++)
        end += sprintf(end, "%c%u", i ? ',' : '=', i);
    if (count)
        *entry = ordinals;
}

// Reads one item of the variable: an ordinal among the tenant's devices, or the start of a UUID.
static const struct share *share_named(const struct tenant *tenant, const char *item, size_t length)
{
    for (; length && isspace((unsigned char)*item); length--)
        item++;
    if (length && isdigit((unsigned char)*item)) {
        unsigned long ordinal = strtoul(item, NULL, 10);
        return ordinal < tenant->share_count ? &tenant->shares[ordinal] : NULL;
    }
    for (unsigned i = 0; length > strlen("GPU-") && i < tenant->share_count; i++)
        if (length < UUID_TEXT_SIZE && strncmp(tenant->shares[i].device->uuid, item, length) == 0)
            return &tenant->shares[i];
    return NULL;
}

// Returns the entry that lists the UUIDs which the program's own entry selects. As in the driver,
// the list ends at the first item that names no device.
static char *translate(const struct tenant *tenant, const char *entry)
{
    static char translated[sizeof VARIABLE + TENANT_MAX_DEVICES * (UUID_TEXT_SIZE + 1) + 1];
    const char *item = entry && strcmp(entry, PLACEHOLDER) != 0 ? entry + sizeof VARIABLE : NULL;
    char *end = stpcpy(translated, VARIABLE "=");
    for (unsigned i = 0; i < tenant->share_count; i++) {
        const struct share *share = &tenant->shares[i];
        if (item) {
            size_t length = strcspn(item, ",");
            share = share_named(tenant, item, length);
            if (!share && length && i == 0)
                SAY_ONCE("%s selects none of this tenant's %u device(s), which count from 0", entry,
                         tenant->share_count);
            item += length + (item[length] == ',');
        }
        if (!share)
            break;
        end += sprintf(end, "%s%.48s", i ? "," : "", share->device->uuid);
    }
    return translated;
}

static CUresult init_with_own_devices(const struct tenant *tenant, unsigned flags)
{
    char **entry = find_entry();
    char *original = entry ? *entry : NULL, *translated = translate(tenant, original);
    if (entry)
        *entry = translated;
    else if (putenv(translated) != 0)
        return CUDA_ERROR_OUT_OF_MEMORY;

    CUresult result = CALL_CUDA(cuInit, flags);

    if (!original)
        unsetenv(VARIABLE);
    else if ((entry = find_entry()))
        *entry = original;
    return result;
}

CUresult cuInit(unsigned flags)
{
    // Recursive, because a profiler that the driver loads may call cuInit in turn.
    static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    static atomic_bool done;
    static bool under_way;

    const struct tenant *tenant = tenant_join();
    if (!tenant)
        return CUDA_ERROR_NO_DEVICE;
    if (done)
        return CALL_CUDA(cuInit, flags);

    CUresult result;
    pthread_mutex_lock(&mutex);
    if (done || under_way) {
        result = CALL_CUDA(cuInit, flags);
    } else {
        under_way = true;
        result = init_with_own_devices(tenant, flags);
        under_way = false;
        done = result == CUDA_SUCCESS;
    }
    pthread_mutex_unlock(&mutex);
    return result;
}

// Compares CUDA's binary UUID with NVML's text, such as "GPU-1a2b3c4d-...".
static bool same_uuid(const CUuuid *binary, const char *text)
{
    text += strlen("GPU-");
    for (size_t i = 0; i < sizeof binary->bytes; i++) {
        char digits[3];
        snprintf(digits, sizeof digits, "%02x", (unsigned char)binary->bytes[i]);
        text += *text == '-';
        if (strncasecmp(text, digits, 2) != 0)
            return false;
        text += 2;
    }
    return true;
}

static CUresult match_device(struct tenant *tenant, CUdevice device, struct share **share)
{
    // Only the second version tells a MIG instance from its card.
    CUuuid uuid;
    CUresult result = driver_function(FN_cuDeviceGetUuid_v2)
                          ? CALL_CUDA(cuDeviceGetUuid_v2, &uuid, device)
                          : CALL_CUDA(cuDeviceGetUuid, &uuid, device);
    if (result != CUDA_SUCCESS)
        return result;
    for (*share = tenant->shares; *share < tenant->shares + tenant->share_count; ++*share)
        if (same_uuid(&uuid, (*share)->device->uuid))
            return CUDA_SUCCESS;
    SAY_ONCE("CUDA device %d is not among this tenant's devices", device);
    return CUDA_ERROR_INVALID_DEVICE;
}

CUresult share_of_device(CUdevice device, struct share **share)
{
    static struct share *_Atomic by_ordinal[TENANT_MAX_DEVICES];

    struct tenant *tenant = tenant_join();
    if (!tenant)
        return CUDA_ERROR_NO_DEVICE;
    if (device < 0 || device >= TENANT_MAX_DEVICES)
        return CUDA_ERROR_INVALID_DEVICE;
    if ((*share = by_ordinal[device]))
        return CUDA_SUCCESS;
    CUresult result = match_device(tenant, device, share);
    if (result == CUDA_SUCCESS)
        by_ordinal[device] = *share;
    return result;
}

CUresult share_of_context(struct share **share)
{
    CUdevice device;
    CUresult result = CALL_CUDA(cuCtxGetDevice, &device);
    return result == CUDA_SUCCESS ? share_of_device(device, share) : result;
}
