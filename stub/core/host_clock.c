// Takes the offset of the process's time namespace off CLOCK_MONOTONIC.
#include "host_clock.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "util.h"

static _Atomic int64_t offset_ns;
static atomic_bool offset_known;

// /proc shows the offsets of the namespace for a process's children. That is its own, except
// between an unshare and a fork.
static bool children_share_our_clock(void)
{
    char own[32] = "", theirs[32] = "";
    return readlink("/proc/self/ns/time", own, sizeof own - 1) > 0 &&
           readlink("/proc/self/ns/time_for_children", theirs, sizeof theirs - 1) > 0 &&
           strcmp(own, theirs) == 0;
}

// Where there is no telling, as without /proc, the offset stays as it was: zero, or the parent's.
static void read_offset(void)
{
    char text[128] = "";
    SCOPED_FD fd = open("/proc/self/timens_offsets", O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read(fd, text, sizeof text - 1) <= 0)
        return;
    // The first line has the monotonic clock's name, and its offset in seconds and nanoseconds.
    long long seconds, nanoseconds;
    if (sscanf(text, "%*s %lld %lld", &seconds, &nanoseconds) != 2)
        return;
    int64_t found = seconds * 1000000000 + nanoseconds;
    if (found != offset_ns && children_share_our_clock())
        offset_ns = found;
}

uint64_t host_now_ns(void)
{
    // Threads that race here all find the same offset.
    if (!offset_known) {
        int saved_errno = errno;
        read_offset();
        errno = saved_errno;
        offset_known = true;
    }
    return now_ns() - (uint64_t)offset_ns;
}

void host_clock_reset_after_fork(void)
{
    offset_known = false;
}
