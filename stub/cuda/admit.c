#include "admit.h"

#include "blocks.h"
#include "core/overhead.h"
#include "devices.h"
#include "log.h"
#include "reservoirs.h"

CUresult admit(struct share *share, uint64_t bytes, enum sight sight)
{
    if (!share)
        return CUDA_SUCCESS;
    overhead_settle(share);
    if (share_charge(share, bytes, sight))
        return CUDA_SUCCESS;
    reclaim(share);
    return share_charge(share, bytes, sight) ? CUDA_SUCCESS : refuse(share, bytes);
}

CUresult admit_in_context(struct record *record)
{
    CUcontext context;
    TRY(share_of_context(&record->share));
    TRY(CALL_CUDA(cuCtxGetCurrent, &context));
    record->context = context;
    return admit(record->share, record->bytes, record->sight);
}

void reclaim(struct share *share)
{
    reservoirs_trim(share);
    overhead_reconsider(share);
}

CUresult refuse(struct share *share, uint64_t bytes)
{
    static once_state said;
    const struct share_part *first = share->parts;
    first->grant->usage->devices[first->device].refusals++;
    if (!grant_active(first->grant)) {
        SAY_ONCE("grant %.16s has ended; no more GPU memory is given", first->grant->limits->id);
    } else if (said == ONCE_WRITTEN) {
        log_line("refused %.1f MiB on %.48s", mebibytes(bytes), share->device->uuid);
    } else {
        struct balance balance = share_balance(share);
        say_once(&said,
                 "out of GPU memory on %.48s: asked for %.1f MiB with %.1f MiB in use (%.1f MiB of "
                 "it this process's context overhead), and the limit is %.1f MiB",
                 share->device->uuid, mebibytes(bytes), mebibytes(balance.used),
                 mebibytes(overhead_of(share)), mebibytes(balance.limit));
    }
    return CUDA_ERROR_OUT_OF_MEMORY;
}

bool keep(struct record record)
{
    struct record stale;
    bool kept = !record.share || records_put(record, &stale);
    // What the driver hands out again was freed by a call that the stub does not see.
    if (record.share && stale.kind)
        retire(&stale);
    return kept;
}

void retire(const struct record *record)
{
    if (record->kind == POINTER && record->detail)
        reservoir_note_free(record->detail);
    else if (record->share)
        share_credit(record->share, record->bytes, record->sight);
    if (record->kind == ARRAY)
        blocks_unpin(record->key);
}

CUresult finish_freeing(CUresult result, const struct record *taken)
{
    if (taken->kind && result == CUDA_SUCCESS)
        retire(taken);
    else if (taken->kind)
        keep(*taken);
    return result;
}
