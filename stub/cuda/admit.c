// Charges allocations to a share, and reports those that exceed it.
#include "admit.h"

#include "capture.h"
#include "core/overhead.h"
#include "core/swappable.h"
#include "devices.h"
#include "log.h"
#include "pools.h"
#include "vmm.h"

CUresult admit(struct share *share, uint64_t bytes, enum nvml_visibility visibility)
{
    if (!share)
        return CUDA_SUCCESS;
    overhead_refresh(share);
    if (share_charge(share, bytes, visibility))
        return CUDA_SUCCESS;
    reclaim(share);
    return share_charge(share, bytes, visibility) ? CUDA_SUCCESS
                                                  : report_out_of_memory(share, bytes);
}

CUresult admit_in_context(struct record *record)
{
    CUcontext context;
    TRY(share_of_context(&record->share));
    TRY(CALL_CUDA(cuCtxGetCurrent, &context));
    record->context = context;
    return admit(record->share, record->bytes, record->visibility);
}

void reclaim(struct share *share)
{
    pools_trim(share);
    overhead_remeasure_after_free(share);
}

CUresult report_out_of_memory(struct share *share, uint64_t bytes)
{
    static once_state logged;
    if (SWAPPABLE && unswappable_ran_short())
        return CUDA_ERROR_OUT_OF_MEMORY; // the application does not see this one
    const struct share_part *first = share->parts;
    struct device_usage *usage = &first->grant->usage->devices[first->device];
    struct balance balance = share_balance(share);
    usage->needed_bytes = bytes > UINT64_MAX - balance.used ? UINT64_MAX : balance.used + bytes;
    usage->refusals++; // last, so that whoever sees the count also sees the size
    if (!grant_active(first->grant)) {
        LOG_ONCE("grant %.16s has ended, so requests for GPU memory return CUDA out-of-memory "
                 "errors; start a new allocation or container to get a new grant",
                 first->grant->limits->id);
    } else if (logged == ONCE_WRITTEN) {
        log_debug("returned CUDA out-of-memory for %.1f MiB on %.48s", mebibytes(bytes),
                  share->device->uuid);
    } else {
        log_once(&logged,
                 "CUDA out of memory on %.48s: requested %.1f MiB with %.1f MiB in use (including "
                 "%.1f MiB of this process's CUDA context overhead), and the limit is %.1f MiB; "
                 "request more shares or memory for this tenant, or reduce its GPU memory use",
                 share->device->uuid, mebibytes(bytes), mebibytes(balance.used),
                 mebibytes(overhead_of(share)), mebibytes(balance.limit));
    }
    return CUDA_ERROR_OUT_OF_MEMORY;
}

bool track(struct record record)
{
    if (!record.share && record.kind != RECORD_CAPTURE)
        return true;
    struct record stale;
    bool kept = records_put(record, &stale);
    // If the driver reuses a tracked address, it was freed through a call that the stub does not
    // hook.
    if (stale.kind)
        release_record(&stale);
    return kept;
}

void release_record(const struct record *record)
{
    if (record->kind == RECORD_POINTER && record->detail)
        pool_note_free(record->detail);
    else if (record->share)
        share_credit(record->share, record->bytes, record->visibility);
    if (record->kind == RECORD_ARRAY)
        vmm_release_array_refs(record->key);
    if (record->kind == RECORD_CAPTURE)
        capture_note_ended();
}

CUresult finish_free(CUresult result, const struct record *taken)
{
    if (taken->kind && result == CUDA_SUCCESS)
        release_record(taken);
    else if (taken->kind)
        track(*taken);
    return result;
}
