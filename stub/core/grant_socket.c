// The client of a grant's socket, through which a process asks how much GPU memory it holds. It
// does not ask NVML itself, because NVML is slow to start and reports host pids, which a process in
// a pid namespace cannot match with its own.
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "grant.h"
#include "host_clock.h"

enum { ANSWER_TIMEOUT_NS = 2000000000 };

// Polls against a fixed deadline, so that signals (a profiler's, say) neither shorten nor extend
// the wait.
static bool readable(int fd)
{
    struct pollfd wanted = {.fd = fd, .events = POLLIN};
    uint64_t deadline = host_now_ns() + ANSWER_TIMEOUT_NS;
    while (true) {
        int ready = poll(&wanted, 1, (int)(sat_sub(deadline, host_now_ns()) / 1000000));
        if (ready >= 0 || errno != EINTR)
            return ready > 0;
    }
}

int grant_connect(const struct grant *grant, uint32_t device)
{
    // Go through /proc/self/fd, because the directory's path may be too long for sun_path.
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
