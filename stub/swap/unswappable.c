#include "unswappable.h"

#include "call_gate.h"
#include "core/swappable.h"
#include "log.h"
#include "mover.h"
#include "waiting.h"

// What the thread's current call needs the tenant's unswappable limit to be.
static THREAD_LOCAL struct shortage {
    struct share *share;
    uint64_t needed;
} shortage;

// Includes the memory that the hypervisor has found, which is the driver's own.
static uint64_t tenant_total(const struct share *share)
{
    const struct grant *grant = share->parts->grant;
    const struct slot *accounts = grant->usage->devices[share->parts->device].slots;
    uint64_t sum = 0;
    for (int slot = grant_slots_used(grant) - 1; slot >= 0; slot--)
        sum =
            sat_add(sum, swap_slots_of(share)[slot].unswappable + slot_untracked(&accounts[slot]));
    return sum;
}

static uint64_t needed_for(const struct share *share, uint64_t bytes)
{
    return min_u64(sat_add(tenant_total(share), bytes),
                   grant_limit(share->parts->grant, share->parts->device));
}

bool unswappable_fits(struct share *share, uint64_t bytes)
{
    if (needed_for(share, bytes) > resident_limits_of(share)->unswappable)
        grant_reap(share->parts->grant, 0);
    uint64_t needed = needed_for(share, bytes);
    bool fits = needed <= resident_limits_of(share)->unswappable;
    shortage = (struct shortage){fits ? NULL : share, needed};
    return fits;
}

bool unswappable_take(struct share *share, uint64_t bytes)
{
    if (!bytes)
        return true;
    if (!unswappable_fits(share, bytes))
        return false;
    unswappable_add(share, bytes);
    if (unswappable_fits(share, 0)) // another thread or process may have raced
        return true;
    unswappable_subtract(share, bytes);
    return false;
}

void unswappable_add(struct share *share, uint64_t bytes)
{
    own_swap_slot(share)->unswappable += bytes;
}

void unswappable_subtract(struct share *share, uint64_t bytes)
{
    own_swap_slot(share)->unswappable -= bytes;
}

bool unswappable_ran_short(void)
{
    return shortage.share;
}

static bool is_granted(const struct shortage *asked)
{
    return asked->needed <= resident_limits_of(asked->share)->unswappable;
}

static bool is_answered(void *argument)
{
    const struct shortage *asked = argument;
    uint64_t refused = resident_limits_of(asked->share)->refused;
    if (is_granted(asked) || (refused && asked->needed >= refused))
        return true;
    if (atomic_exchange(&own_swap_slot(asked->share)->wanted_unswappable, asked->needed) !=
        asked->needed)
        mover_report();
    return false;
}

static void report_refusal(const struct shortage *asked)
{
    const struct share_part *part = asked->share->parts;
    part->grant->usage->devices[part->device].refusals++;
    LOG_ONCE("CUDA out of memory on %.48s: this swappable tenant needs %.1f MiB that cannot be "
             "swapped out, and the swap region can spare only %.1f MiB; contexts, stream-ordered "
             "pools, arrays, managed and shared memory are of that kind, so use less of them, or "
             "use guaranteed shares",
             asked->share->device->uuid, mebibytes(asked->needed),
             mebibytes(resident_limits_of(asked->share)->unswappable));
}

bool unswappable_await_room(bool has_failed)
{
    struct shortage asked = shortage;
    shortage.share = NULL;
    if (!has_failed)
        return false;
    bool is_active = wait_on_limits(is_answered, &asked);
    own_swap_slot(asked.share)->wanted_unswappable = 0;
    mover_report();
    if (!is_active || is_granted(&asked))
        return true; // a grant that has ended gives its own error
    report_refusal(&asked);
    return false;
}
