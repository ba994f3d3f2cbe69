#include "arbiter.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "tenant.h"

enum {
    REDIAL_NS = 250000000,
    // While it gives out turns, the hypervisor changes a grant's count four times as often as this.
    SILENCE_NS = 1000000000,
    // A process keeps its turn for this long after its work is done, in case more follows, unless
    // its last pauses have all been longer.
    GRACE_NS = 300000,
    LONG_PAUSES = 3,
};

static void hang_up(struct line *line)
{
    if (line->connected && inode_of(line->fd) == line->inode)
        close(line->fd);
    line->connected = false;
}

void arbiter_forget(struct grant *grant)
{
    hang_up(&grant->line);
    grant->line = (struct line){0};
}

// A process joins through all of its grants, which is how the hypervisor knows that they are one
// tenant's.
static void dial(struct tenant *tenant, uint64_t now)
{
    if (tenant->dialed_at && now - tenant->dialed_at < REDIAL_NS)
        return;
    tenant->dialed_at = now;
    for (struct grant *grant = tenant->grants; grant < tenant->grants + tenant->grant_count;
         grant++) {
        hang_up(&grant->line);
        grant->line.fd = grant_call(grant, JOIN_TURNS);
        grant->line.inode = inode_of(grant->line.fd);
        grant->line.connected = grant->line.fd >= 0;
    }
}

static bool send_on(struct line *line, const struct turn_report *report)
{
    // The program may have closed the descriptor, and its number may be another file's by now.
    if (!line->connected || inode_of(line->fd) != line->inode)
        return line->connected = false;
    if (send(line->fd, report, sizeof *report, MSG_NOSIGNAL) == sizeof *report)
        return true;
    if (errno != EAGAIN)
        hang_up(line);
    return false;
}

static bool deliver(const struct share *share, const struct turn_report *report, uint64_t now)
{
    LOCK(&mutexes.lines);
    struct line *line = &share->parts[0].grant->line;
    if (send_on(line, report))
        return true;
    if (!line->connected)
        dial(tenant_get(), now);
    return send_on(line, report);
}

static bool is_answering(struct grant *grant, uint64_t now)
{
    uint32_t changes = grant->limits->changes;
    if (grant->line.changes != changes || !grant->line.changed_at) {
        grant->line.changed_at = now;
        grant->line.changes = changes;
    }
    return now < grant->line.changed_at + SILENCE_NS;
}

struct order arbiter_order(const struct share *share, uint64_t now)
{
    struct grant *grant = share->parts[0].grant;
    uint32_t turn = grant->limits->devices[share->parts[0].device].turn;
    struct order order = {turn & TURN_MODE, (uint64_t)(turn >> TURN_WINDOW_SHIFT) * 1000};
    if (!grant->line.connected || !grant_active(grant))
        order.mode = TURN_FREE;
    else if (order.mode >= TURN_WAIT && !is_answering(grant, now))
        order.mode = TURN_WATCHED;
    return order;
}

void arbiter_note_launch(struct meter *meter)
{
    if (!meter->in_flight && meter->kept)
        meter->long_pauses = now_ns() > meter->idle_since + GRACE_NS ? meter->long_pauses + 1 : 0;
}

// How much of the device the process has wanted since its last report, in percent.
static uint32_t load_of(const struct meter *meter, uint64_t now)
{
    bool backlogged = false;
    for (const struct lane *lane = meter->lanes; lane < meter->lanes + MAX_LANES; lane++)
        backlogged |=
            lane->first && lane->first->seen_running > lane->first->opened + REPORT_NS / 2;
    uint64_t period = max_u64(now - meter->reported_at, REPORT_NS);
    return backlogged || meter->throttled ? 100
                                          : (uint32_t)min_u64(100 * meter->used / period, 100);
}

uint64_t arbiter_report(struct meter *meter, uint64_t now)
{
    const struct share *share = meter->share;
    enum turn_mode mode = arbiter_order(share, now).mode;
    uint32_t changes = share->parts[0].grant->limits->changes;
    uint64_t grace_ends =
        mode == TURN_GO && meter->long_pauses < LONG_PAUSES ? meter->idle_since + GRACE_NS : 0;
    struct turn_report report = {.device = share->parts[0].device};
    report.flags |= meter->in_flight || now < grace_ends ? REPORT_RUNNING : 0;
    report.flags |= meter->turn_waiters ? REPORT_WAITING : 0;

    uint32_t flags = report.flags;
    bool quiet = !flags && !meter->used && !meter->throttled;
    bool periodic = now - meter->reported_at >= REPORT_NS && !(quiet && meter->reported_quiet);
    // A free process says only that it is there: once, and again to a hypervisor that has
    // restarted.
    if (mode == TURN_FREE)
        periodic = !meter->reported_at || changes != meter->reported_changes;
    if (periodic) {
        report.flags |= REPORT_LOAD;
        report.load_percent = load_of(meter, now);
    }
    report.gaps_ns = (uint32_t)min_u64(meter->gaps, UINT32_MAX);
    if ((periodic || (mode >= TURN_WAIT && flags != meter->reported_flags)) &&
        deliver(share, &report, now)) {
        meter->reported_flags = flags;
        meter->reported_changes = changes;
        meter->gaps = 0;
        if (periodic) {
            meter->reported_at = now;
            meter->reported_quiet = quiet;
            meter->used = 0;
            meter->throttled = false;
        }
    }
    if (!meter->in_flight && now < grace_ends)
        return grace_ends;
    if (mode == TURN_FREE || (quiet && meter->reported_quiet))
        return UINT64_MAX;
    return meter->reported_at + REPORT_NS > now ? meter->reported_at + REPORT_NS : now + REPORT_NS;
}

void arbiter_await(const struct share *share, uint32_t changes, uint64_t duration)
{
    struct timespec timeout = timespec_of(duration);
    syscall(SYS_futex, &share->parts[0].grant->limits->changes, FUTEX_WAIT, changes, &timeout);
}
