// NVML's lists of processes, cut down to the tenant's own. They go by the pids that the tenant
// knows them by, and show what they are charged.
#include <limits.h>
#include <stdlib.h>

#include "view.h"

enum { NOT_MIG = UINT_MAX, MOST_ON_A_DEVICE = 4096 };

enum kind { COMPUTE, GRAPHICS, MPS };

// The compute list is made from the grant's own files, and needs no matching of pids. For the
// others, the driver says which of those processes are of that kind.
static nvmlReturn_t list_members(nvmlDevice_t device, const struct view *view, enum kind kind,
                                 struct members *members)
{
    members_of(view, members);
    if (kind == COMPUTE)
        return NVML_SUCCESS;

    // Every driver has the first version of these.
    enum function_id id = kind == MPS ? FN_nvmlDeviceGetMPSComputeRunningProcesses
                                      : FN_nvmlDeviceGetGraphicsRunningProcesses;
    unsigned count = MOST_ON_A_DEVICE, kept = 0;
    nvmlProcessInfo_v1_t *all = calloc(count, sizeof *all);
    nvmlReturn_t result =
        all ? CALL_NVML_TWIN(id, nvmlDeviceGetGraphicsRunningProcesses, device, &count, all)
            : NVML_ERROR_MEMORY;
    bool listed[GRANT_MAX_PROCESSES] = {0};
    for (unsigned i = 0; result == NVML_SUCCESS && i < count; i++) {
        const struct member *member = member_by_pid(members, all[i].pid);
        if (member)
            listed[member - members->list] = true;
    }
    free(all);
    for (unsigned i = 0; i < members->count; i++)
        if (listed[i])
            members->list[kept++] = members->list[i];
    members->count = kept;
    return result;
}

// The body of a hook that fills `list`, or if that is too short says how long it must be.
#define LIST(forward, kind, size, entries, ...)                                                    \
    struct view view;                                                                              \
    struct members members;                                                                        \
    TRY(view_of(device, &view));                                                                   \
    if (view.whole || !(size))                                                                     \
        return forward;                                                                            \
    TRY(list_members(device, &view, kind, &members));                                              \
    bool fits = members.count <= *(size) && ((entries) || !members.count);                         \
    for (unsigned i = 0; fits && i < members.count; i++)                                           \
        (entries)[i] =                                                                             \
            (__typeof__(*(entries))){members.list[i].pid, members.list[i].bytes, ##__VA_ARGS__};   \
    *(size) = members.count;                                                                       \
    return fits ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE

#define LIST_HOOK(symbol, kind, type, ...)                                                         \
    nvmlReturn_t symbol(nvmlDevice_t device, unsigned *count, type *list)                          \
    {                                                                                              \
        LIST(CALL_NVML(symbol, device, count, list), kind, count, list, ##__VA_ARGS__);            \
    }

#define LIST_HOOKS(symbol, kind)                                                                   \
    LIST_HOOK(symbol, kind, nvmlProcessInfo_v1_t)                                                  \
    LIST_HOOK(symbol##_v2, kind, nvmlProcessInfo_t, NOT_MIG, NOT_MIG)                              \
    LIST_HOOK(symbol##_v3, kind, nvmlProcessInfo_t, NOT_MIG, NOT_MIG)

LIST_HOOKS(nvmlDeviceGetComputeRunningProcesses, COMPUTE)
LIST_HOOKS(nvmlDeviceGetGraphicsRunningProcesses, GRAPHICS)
LIST_HOOKS(nvmlDeviceGetMPSComputeRunningProcesses, MPS)

nvmlReturn_t nvmlDeviceGetRunningProcessDetailList(nvmlDevice_t device,
                                                   nvmlProcessDetailList_t *details)
{
    if (!details || details->mode > MPS)
        return NVML_ERROR_INVALID_ARGUMENT;
    if (details->version != nvmlProcessDetailList_v1)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    unsigned *count = &details->numProcArrayEntries;
    LIST(CALL_NVML(nvmlDeviceGetRunningProcessDetailList, device, details),
         (enum kind)details->mode, count, details->procArray, NOT_MIG, NOT_MIG, 0);
}

// Accounting is kept for ended processes too, and of those a grant has no record. So a tenant is
// shown its live ones.
nvmlReturn_t nvmlDeviceGetAccountingPids(nvmlDevice_t device, unsigned *count, unsigned *pids)
{
    struct view view;
    struct members members;
    TRY(view_of(device, &view));
    if (view.whole || !count)
        return CALL_NVML(nvmlDeviceGetAccountingPids, device, count, pids);
    nvmlReturn_t result = CALL_NVML(nvmlDeviceGetAccountingPids, device, &(unsigned){0}, NULL);
    if (result != NVML_SUCCESS && result != NVML_ERROR_INSUFFICIENT_SIZE)
        return result; // accounting is off
    members_of(&view, &members);
    bool fits = members.count <= *count && (pids || !members.count);
    for (unsigned i = 0; fits && i < members.count; i++)
        pids[i] = members.list[i].pid;
    *count = members.count;
    return fits ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

nvmlReturn_t nvmlDeviceGetAccountingStats(nvmlDevice_t device, unsigned pid,
                                          nvmlAccountingStats_t *stats)
{
    struct view view;
    struct members members;
    TRY(view_of(device, &view));
    if (view.whole)
        return CALL_NVML(nvmlDeviceGetAccountingStats, device, pid, stats);
    members_of(&view, &members);
    const struct member *member = member_by_pid(&members, pid);
    if (!member)
        return NVML_ERROR_NOT_FOUND;
    return CALL_NVML(nvmlDeviceGetAccountingStats, device,
                     member->host_pid ? member->host_pid : pid, stats);
}
