// Builds a tenant's view of a device from its grants' files.
#include "view.h"

#include <string.h>

nvmlReturn_t view_of(nvmlDevice_t device, struct view *view)
{
    char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
    TRY(CALL_NVML(nvmlDeviceGetUUID, device, uuid, sizeof uuid));
    struct tenant *tenant = tenant_get();
    view->count = 0;
    view->whole = false;
    for (unsigned i = 0; tenant && i < tenant->share_count; i++) {
        struct share *share = &tenant->shares[i];
        bool itself = strncmp(share->device->uuid, uuid, UUID_TEXT_SIZE) == 0;
        if (itself || strncmp(share->device->gpu_uuid, uuid, UUID_TEXT_SIZE) == 0)
            view->shares[view->count++] = share;
        view->whole |= itself && share->whole;
    }
    return view->count ? NVML_SUCCESS : NVML_ERROR_NO_PERMISSION;
}

static void add_slot(struct process_list *processes, unsigned pid, const struct slot *slot)
{
    struct process *process = processes->list;
    struct process *end = process + processes->count;
    while (process < end && process->pid != pid)
        process++;
    if (process == end && processes->count == GRANT_MAX_PROCESSES)
        return;
    if (process == end)
        processes->list[processes->count++] = (struct process){.pid = pid};
    process->bytes += slot_charge(slot);
    if (slot->host_pid)
        process->host_pid = slot->host_pid;
}

void processes_of(const struct view *view, struct process_list *processes)
{
    processes->count = 0;
    for (unsigned i = 0; i < view->count; i++) {
        const struct share *share = view->shares[i];
        for (const struct share_part *part = share->parts; part < share->parts + share->part_count;
             part++) {
            for (int n = 0; n < grant_slots_used(part->grant); n++) {
                const struct slot *slot = &part->grant->usage->devices[part->device].slots[n];
                unsigned pid = slot_charge(slot) ? grant_slot_owner(part->grant, n) : 0;
                if (pid)
                    add_slot(processes, pid, slot);
            }
        }
    }
}

const struct process *process_by_pid(const struct process_list *processes, unsigned pid)
{
    const struct process *by_own_pid = NULL;
    for (const struct process *process = processes->list;
         process < processes->list + processes->count; process++) {
        if (pid && process->host_pid == pid)
            return process;
        if (process->pid == pid)
            by_own_pid = process;
    }
    return by_own_pid;
}
