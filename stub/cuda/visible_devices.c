// Translates the tenant's device selection, and fills in its device variables before main runs.
#include "visible_devices.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/environment.h"
#include "core/tenant.h"

static const char *next_item(const char *list)
{
    list += strcspn(list, ",");
    return *list ? list + 1 : list;
}

// Returns the device that one item of a selection names, by ordinal or by UUID prefix, or NULL.
static const char *device_named(const char *devices, const char *item)
{
    item += strspn(item, " \t");
    size_t length = strcspn(item, ",");
    bool by_ordinal = isdigit((unsigned char)*item);
    long ordinal = by_ordinal ? strtol(item, NULL, 10) : -1;
    for (long index = 0; *devices; devices = next_item(devices), index++) {
        bool has_prefix = length > strlen("GPU-") && strncmp(devices, item, length) == 0;
        if (by_ordinal ? index == ordinal : has_prefix)
            return devices;
    }
    return NULL;
}

void translate_selection(char *entry, const char *devices, const char *selection)
{
    char *start = stpcpy(entry, VISIBLE_PREFIX);
    char *end = start;
    // As in the driver, the list ends at the first item that names no device.
    for (const char *item = selection ? selection : devices;; item = next_item(item)) {
        const char *device = device_named(devices, item);
        if (!device)
            break;
        size_t length = strcspn(device, ",");
        if (end + length + 2 > entry + VISIBLE_ENTRY_SIZE)
            break;
        if (end != start)
            *end++ = ',';
        end = mempcpy(end, device, length);
        *end = '\0';
    }
}

// Frameworks count devices by parsing the variable, and some take only numbers, so it must be right
// before main runs. Only a tenant's first process has work to do here; the rest inherit the result.
__attribute__((constructor)) static void replace_placeholder(void)
{
    static char ordinals[sizeof VISIBLE_PREFIX + TENANT_MAX_DEVICES * sizeof "63,"];
    static char uuids[sizeof OWN_DEVICES_PREFIX + DEVICE_LIST_SIZE];
    char **visible = find_entry(environ, NO_DEVICES_ENTRY);
    char **own = find_entry(environ, OWN_DEVICES_PREFIX);
    if (!visible && (!own || strcmp(*own, OWN_DEVICES_PREFIX) != 0))
        return;
    unsigned count = tenant_list_devices(stpcpy(uuids, OWN_DEVICES_PREFIX));
    char *end = stpcpy(ordinals, VISIBLE_PREFIX);
    for (unsigned i = 0; i < count; i++)
        end += sprintf(end, "%s%u", i ? "," : "", i);
    if (count && visible)
        *visible = ordinals;
    if (count && own)
        *own = uuids;
}

// A Nomad task starts with this variable set to "void", so that NVIDIA's container runtime adds no
// devices. That runtime has run by now, so the real value, which comes in a variable with the
// prefix PRORATA_, is restored. In the whole layout it lists the GPUs' UUIDs, as under
// nomad-device-nvidia. See driver/toolkit.go.
#define TOOLKIT_VISIBLE "NVIDIA_VISIBLE_DEVICES="

__attribute__((constructor)) static void show_toolkit_variable(void)
{
    char **hidden = find_entry(environ, TOOLKIT_VISIBLE "void");
    char **shown = hidden ? find_entry(environ, "PRORATA_" TOOLKIT_VISIBLE) : NULL;
    if (shown)
        *hidden = *shown + strlen("PRORATA_");
}
