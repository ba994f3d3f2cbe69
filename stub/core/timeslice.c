// Reads the time-slicing state, and reports the process's activity to the hypervisor.
#include "timeslice.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "host_clock.h"
#include "tenant.h"

enum {
    RECONNECT_INTERVAL_NS = 250000000,
    // While time-slicing, the hypervisor raises a grant's generation four times within this
    // timeout.
    HEARTBEAT_TIMEOUT_NS = 1000000000,
    // Anticipatory scheduling: a process keeps its slice for this long after its work is done, in
    // case more follows, unless its last LONG_PAUSES gaps have all been longer.
    GRACE_NS = 300000,
    LONG_PAUSES = 3,
};

static void disconnect(struct report_conn *conn)
{
    if (conn->connected && inode_of(conn->fd) == conn->inode)
        close(conn->fd);
    conn->connected = false;
}

void timeslice_reset_after_fork(struct grant *grant)
{
    disconnect(&grant->conn);
    grant->conn = (struct report_conn){0};
}

// Connects through every grant, which tells the hypervisor that they belong to one tenant.
static void connect_all(struct tenant *tenant, uint64_t now)
{
    if (tenant->connected_at && now - tenant->connected_at < RECONNECT_INTERVAL_NS)
        return;
    tenant->connected_at = now;
    for (struct grant *grant = tenant->grants; grant < tenant->grants + tenant->grant_count;
         grant++) {
        disconnect(&grant->conn);
        grant->conn.fd = grant_connect(grant, JOIN_TIMESLICING);
        grant->conn.inode = inode_of(grant->conn.fd);
        grant->conn.connected = grant->conn.fd >= 0;
    }
}

static bool send_on(struct report_conn *conn, const struct activity_report *report)
{
    // The application may have closed the descriptor, and its number may now belong to another
    // file.
    if (!conn->connected || inode_of(conn->fd) != conn->inode) {
        conn->connected = false;
        return false;
    }
    if (send(conn->fd, report, sizeof *report, MSG_NOSIGNAL) == sizeof *report)
        return true;
    if (errno != EAGAIN)
        disconnect(conn);
    return false;
}

static bool deliver(const struct share *share, const struct activity_report *report, uint64_t now)
{
    SCOPED_MUTEX(&mutexes.conns);
    struct report_conn *conn = &share->parts[0].grant->conn;
    if (send_on(conn, report))
        return true;
    if (!conn->connected)
        connect_all(tenant_get(), now);
    return send_on(conn, report);
}

static bool hypervisor_is_alive(struct grant *grant, uint64_t now)
{
    uint32_t generation = grant->limits->generation;
    if (grant->conn.generation != generation || !grant->conn.generation_seen_at) {
        grant->conn.generation_seen_at = now;
        grant->conn.generation = generation;
    }
    return now < grant->conn.generation_seen_at + HEARTBEAT_TIMEOUT_NS;
}

struct timeslice_state timeslice_state_of(const struct share *share, uint64_t now)
{
    struct grant *grant = share->parts[0].grant;
    uint32_t timeslice = grant->limits->devices[share->parts[0].device].timeslice;
    struct timeslice_state slice = {timeslice & TIMESLICE_MODE_MASK,
                                    (uint64_t)(timeslice >> TIMESLICE_WINDOW_SHIFT) * 1000};
    if (!grant->conn.connected || !grant_active(grant))
        slice.mode = TIMESLICE_UNCONTENDED;
    else if (slice.mode >= TIMESLICE_WAIT && !hypervisor_is_alive(grant, now))
        slice.mode = TIMESLICE_METERED;
    return slice;
}

void timeslice_note_launch(struct kernel_timer *timer)
{
    if (timer->in_flight || !timer->polled)
        return;
    if (host_now_ns() > timer->idle_since + GRACE_NS)
        timer->long_pauses++;
    else
        timer->long_pauses = 0;
}

// Returns the process's demand for the device since its last report, in percent. A backlogged or
// throttled process counts as 100.
static uint32_t load_of(const struct kernel_timer *timer, uint64_t now)
{
    bool backlogged = false;
    for (const struct stream_queue *queue = timer->queues;
         queue < timer->queues + MAX_STREAM_QUEUES; queue++)
        backlogged |=
            queue->first && queue->first->seen_running > queue->first->opened + REPORT_NS / 2;
    if (backlogged || timer->throttled)
        return 100;
    uint64_t period = max_u64(now - timer->reported_at, REPORT_NS);
    return (uint32_t)min_u64(100 * timer->used / period, 100);
}

uint64_t timeslice_report(struct kernel_timer *timer, uint64_t now)
{
    const struct share *share = timer->share;
    enum timeslice_mode mode = timeslice_state_of(share, now).mode;
    uint32_t generation = share->parts[0].grant->limits->generation;
    uint64_t grace_ends = mode == TIMESLICE_RUN && timer->long_pauses < LONG_PAUSES
                              ? timer->idle_since + GRACE_NS
                              : 0;
    struct activity_report report = {.device = share->parts[0].device};
    if (timer->in_flight || now < grace_ends)
        report.flags |= REPORT_RUNNING;
    if (timer->slice_waiters)
        report.flags |= REPORT_WAITING;

    uint32_t flags = report.flags;
    bool quiet = !flags && !timer->used && !timer->throttled;
    bool periodic = now - timer->reported_at >= REPORT_NS && !(quiet && timer->reported_quiet);
    // An uncontended process only announces itself: once, and again after the hypervisor restarts.
    if (mode == TIMESLICE_UNCONTENDED)
        periodic = !timer->reported_at || generation != timer->reported_generation;
    if (periodic) {
        report.flags |= REPORT_LOAD;
        report.load_percent = load_of(timer, now);
    }
    report.gaps_ns = (uint32_t)min_u64(timer->gaps, UINT32_MAX);
    bool state_changed = mode >= TIMESLICE_WAIT && flags != timer->reported_flags;
    if ((periodic || state_changed) && deliver(share, &report, now)) {
        timer->reported_flags = flags;
        timer->reported_generation = generation;
        timer->gaps = 0;
        if (periodic) {
            timer->reported_at = now;
            timer->reported_quiet = quiet;
            timer->used = 0;
            timer->throttled = false;
        }
    }
    if (!timer->in_flight && now < grace_ends)
        return grace_ends;
    if (mode == TIMESLICE_UNCONTENDED || (quiet && timer->reported_quiet))
        return UINT64_MAX;
    return timer->reported_at + REPORT_NS > now ? timer->reported_at + REPORT_NS : now + REPORT_NS;
}

void timeslice_sleep(const struct share *share, uint32_t generation, uint64_t duration)
{
    struct timespec timeout = timespec_of(duration);
    syscall(SYS_futex, &share->parts[0].grant->limits->generation, FUTEX_WAIT, generation,
            &timeout);
}
