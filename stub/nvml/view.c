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
        if (itself || strncmp(share->device->card_uuid, uuid, UUID_TEXT_SIZE) == 0)
            view->shares[view->count++] = share;
        view->whole |= itself && share->whole;
    }
    return view->count ? NVML_SUCCESS : NVML_ERROR_NO_PERMISSION;
}

static void add_slot(struct members *members, unsigned pid, const struct slot *slot)
{
    struct member *member = members->list, *end = member + members->count;
    while (member < end && member->pid != pid)
        member++;
    if (member == end && members->count == GRANT_MAX_PROCESSES)
        return;
    if (member == end)
        members->list[members->count++] = (struct member){.pid = pid};
    member->bytes += slot_charge(slot);
    if (slot->host_pid)
        member->host_pid = slot->host_pid;
}

void members_of(const struct view *view, struct members *members)
{
    members->count = 0;
    for (unsigned i = 0; i < view->count; i++) {
        const struct share *share = view->shares[i];
        for (const struct share_part *p = share->parts; p < share->parts + share->part_count; p++) {
            for (int n = 0; n < grant_slots_used(p->grant); n++) {
                const struct slot *slot = &p->grant->usage->devices[p->device].slots[n];
                unsigned pid = slot_charge(slot) ? grant_slot_owner(p->grant, n) : 0;
                if (pid)
                    add_slot(members, pid, slot);
            }
        }
    }
}

const struct member *member_by_pid(const struct members *members, unsigned pid)
{
    const struct member *by_own_pid = NULL;
    for (const struct member *m = members->list; m < members->list + members->count; m++) {
        if (pid && m->host_pid == pid)
            return m;
        if (m->pid == pid)
            by_own_pid = m;
    }
    return by_own_pid;
}
