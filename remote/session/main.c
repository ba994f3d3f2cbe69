// `prorata worker` starts this program once for each client, and hands it that client's connections
// through descriptor 3. Its main thread watches the two of them.
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "session.h"

enum { WORKER = 3, PULSE_LANE = 0xffff, LONGEST_BEAT_MS = 1000 };

// The worker hears this at each beat.
struct usage {
    uint64_t calls, host_bytes;
};

// Device addresses are taken from this process's own. The client tells them from its host addresses
// by whether it has them mapped, so they are pushed far below where Linux puts its mappings.
static void shift_addresses(void)
{
    (void)mmap(NULL, 20ULL << 40, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

// Gives -1 once the worker has gone.
static int receive_connection(uint16_t *lane)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr message = {.msg_iov = &(struct iovec){lane, sizeof *lane},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    int fd;
    if (recvmsg(WORKER, &message, MSG_CMSG_CLOEXEC) != sizeof *lane || !CMSG_FIRSTHDR(&message))
        return -1;
    memcpy(&fd, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof fd);
    return fcntl(fd, F_SETFL, 0) == 0 ? fd : -1;
}

// Neither peer can hold this thread up: a beat that does not fit is one of many that they ignore.
static void beat(int pulse)
{
    struct usage usage = {.host_bytes = memory_held};
    for (size_t i = 0; i < MAX_LANES; i++)
        usage.calls += lanes[i].calls;
    send(WORKER, &usage, sizeof usage, MSG_DONTWAIT | MSG_NOSIGNAL);
    send(pulse, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static enum ending watch(uint64_t timeout_ms)
{
    uint64_t interval = min_u64(timeout_ms / 4, LONGEST_BEAT_MS);
    uint64_t heard = now_ns() / 1000000, due = heard;
    struct pollfd worker_and_pulse[] = {{WORKER, POLLIN, 0}, {-1, POLLIN, 0}};
    struct pollfd *pulse = &worker_and_pulse[1];
    for (uint64_t now = heard; now - heard <= timeout_ms;) {
        if (now >= due) {
            beat(pulse->fd);
            due = now + interval;
        }
        int ready = poll(worker_and_pulse, 2, (int)(due - now));
        now = now_ns() / 1000000;
        if (ready > 0 && pulse->revents) {
            if (socket_receive(pulse->fd, (char[64]){0}, 64, 0) <= 0)
                return ENDING_CLOSED;
            heard = now;
        }
        if (ready > 0 && worker_and_pulse[0].revents) {
            uint16_t lane;
            int fd = receive_connection(&lane);
            if (fd < 0)
                return ENDING_CLOSED;
            if (lane == PULSE_LANE && pulse->fd < 0)
                pulse->fd = fd;
            else if (!lane_open(lane, fd))
                return ENDING_MALFORMED;
        }
    }
    return ENDING_SILENT;
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fputs("usage: worker-session TIMEOUT_MS HOST_BYTES; `prorata worker` runs it\n", stderr);
        return EXIT_FAILURE;
    }
    memory_limit = strtoull(argv[2], NULL, 10);
    signal(SIGHUP, SIG_IGN); // it is meant for the worker, which reloads
    shift_addresses();
    // Lanes may be inside the driver, whose exit handlers would wait for them.
    _exit((int)watch(strtoull(argv[1], NULL, 10)));
}
