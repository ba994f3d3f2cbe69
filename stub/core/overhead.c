#include "overhead.h"
#include "log.h"

uint64_t overhead_of(const struct share *share)
{
    uint64_t bytes = share->overhead;
    for (unsigned i = 0; i < share->part_count; i++)
        bytes += excess(slot_charge(share_slot(share, i)), share_slot(share, i)->bytes);
    return bytes;
}

void overhead_set(struct share *share, uint64_t bytes)
{
    LOCK(&share->books);
    share_force(share, excess(bytes, share->overhead), SEEN);
    uint64_t given_up = excess(share->overhead, bytes);
    share_credit(share, given_up, SEEN);
    share->overhead = bytes;
    share->least_overhead = min_u64(share->least_overhead, bytes);
    share->credited_at_measure += given_up;
    for (unsigned i = 0; i < share->part_count; i++) {
        share_slot(share, i)->epoch++;
        share_slot(share, i)->late = 0; // or it would count again when the epoch wraps
    }
}

bool overhead_measure(struct share *share, uint64_t floor)
{
    LOCK(&share->books);
    share->unmeasured = 0;
    struct slot *slot = share_slot(share, 0);
    uint64_t credited_before = share->credited_at_measure = slot->seen_out;
    struct measure_answer answer = grant_measure(share->parts[0].grant, share->parts[0].device);
    if (answer.host_pid)
        slot->host_pid = answer.host_pid;
    if (!answer.bytes)
        return false;
    // Other threads may have been at work. Going by the most that was charged at any moment errs
    // on the low side, which the hypervisor corrects later.
    uint64_t allocated = excess(slot->seen_in - credited_before, share->overhead);
    overhead_set(share, max_u64(floor, excess(answer.bytes, allocated)));
    log_line("process %d has %.1f MiB of context overhead on %.48s", getpid(),
             mebibytes(share->overhead), share->device->uuid);
    return true;
}

void overhead_doubt(struct share *share, enum doubt doubt)
{
    share->doubts |= doubt;
}

void overhead_settle(struct share *share)
{
    if (!share->doubts)
        return;
    LOCK(&share->books);
    unsigned doubts = atomic_exchange(&share->doubts, 0);
    if (doubts)
        overhead_measure(share, doubts & MAY_HAVE_SHRUNK ? 0 : overhead_of(share));
}

void overhead_adopt_context(struct share *share)
{
    LOCK(&share->books);
    if (share->contexts)
        return;
    if (!overhead_measure(share, 0))
        overhead_set(share, share->device->context_bytes);
    share->least_overhead = share->overhead;
    share->contexts = 1;
}

void overhead_reconsider(struct share *share)
{
    LOCK(&share->books);
    if (overhead_of(share) > share->least_overhead &&
        share_slot(share, 0)->seen_out != share->credited_at_measure)
        overhead_measure(share, share->least_overhead);
}
