// Asks the hypervisor what this process holds. NVML knows processes by pids that a tenant in a pid
// namespace cannot match with its own, and is slow to start; the hypervisor has neither trouble.
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "grant.h"

enum { ANSWER_TIMEOUT_NS = 2000000000 };

// Waits until a deadline that signals, such as a profiler's, neither cut short nor put off.
static bool readable(int fd)
{
    struct pollfd wanted = {.fd = fd, .events = POLLIN};
    for (uint64_t deadline = now_ns() + ANSWER_TIMEOUT_NS;;) {
        int ready = poll(&wanted, 1, (int)(sat_sub(deadline, now_ns()) / 1000000));
        if (ready >= 0 || errno != EINTR)
            return ready > 0;
    }
}

int grant_connect(const struct grant *grant, uint32_t device)
{
    // The folder's own path may be too long for a socket's address.
    SCOPED_FD dir_fd = open(grant->dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/socket", dir_fd);
    const struct measure_request request = {FORMAT_VERSION, device};

    SCOPED_FD fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address) != 0 ||
        send(fd, &request, sizeof request, MSG_NOSIGNAL) != sizeof request)
        return -1;
    return fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
}

struct measure_answer grant_measure(const struct grant *grant, unsigned device)
{
    struct measure_answer answer;
    SCOPED_FD fd = grant_connect(grant, device);
    if (fd >= 0 && readable(fd) && recv(fd, &answer, sizeof answer, 0) == sizeof answer)
        return answer;
    return (struct measure_answer){0};
}
