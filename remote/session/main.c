// `prorata worker` starts this binary once for each client, and passes it that client's sockets
// over descriptor 3 (SCM_RIGHTS). The main thread receives them, and exchanges heartbeats with the
// client and the worker.
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "serve_math.h"
#include "session.h"
#include "tls.h"

enum { WORKER_FD = 3, IMAGE_CACHE_FD = 4, HEARTBEAT_CONN = 0xffff, MAX_HEARTBEAT_MS = 1000 };

// Sent to the worker with each heartbeat.
struct usage {
    uint64_t calls, host_bytes;
};

// Comes with each socket.
struct handover {
    uint16_t conn;
    struct tls_keys keys;
};

// The driver takes device addresses from this process's address space. The client treats an address
// as its own if it has it mapped, so reserving 20 TiB pushes device addresses far below where Linux
// puts the client's mappings.
static void shift_addresses(void)
{
    (void)mmap(NULL, 20ULL << 40, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

// Returns -1 once the worker has exited.
static int receive_connection(struct handover *handover)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr message = {.msg_iov = &(struct iovec){handover, sizeof *handover},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    int fd;
    if (recvmsg(WORKER_FD, &message, MSG_CMSG_CLOEXEC) != sizeof *handover ||
        !CMSG_FIRSTHDR(&message))
        return -1;
    memcpy(&fd, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof fd);
    return fcntl(fd, F_SETFL, 0) == 0 ? fd : -1;
}

// The sends never block, so neither peer can stall this thread. If a socket is full, its peer is
// not reading anyway.
static void send_heartbeats(int heartbeat)
{
    struct usage usage = {.host_bytes = memory_held};
    for (size_t i = 0; i < MAX_CONNS; i++)
        usage.calls += conns[i].calls;
    send(WORKER_FD, &usage, sizeof usage, MSG_DONTWAIT | MSG_NOSIGNAL);
    send(heartbeat, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static enum exit_status monitor(uint64_t timeout_ms)
{
    uint64_t interval = min_u64(timeout_ms / 4, MAX_HEARTBEAT_MS);
    uint64_t last_heard = now_ns() / 1000000;
    uint64_t due = last_heard;
    struct pollfd fds[] = {{WORKER_FD, POLLIN, 0}, {-1, POLLIN, 0}};
    struct pollfd *heartbeat = &fds[1];
    for (uint64_t now = last_heard; now - last_heard <= timeout_ms;) {
        if (now >= due) {
            send_heartbeats(heartbeat->fd);
            due = now + interval;
        }
        int ready = poll(fds, 2, (int)(due - now));
        now = now_ns() / 1000000;
        if (ready > 0 && heartbeat->revents) {
            if (socket_receive(heartbeat->fd, (char[64]){0}, 64, 0) <= 0)
                return EXIT_CLOSED;
            last_heard = now;
        }
        if (ready > 0 && fds[0].revents) {
            struct handover handover;
            struct tls_layer tls_layer = {0};
            int fd = receive_connection(&handover);
            if (fd < 0)
                return EXIT_CLOSED;
            if (handover.keys.suite && !tls_take_over(fd, &handover.keys, &tls_layer))
                return EXIT_NO_TLS;
            if (handover.conn == HEARTBEAT_CONN && heartbeat->fd < 0)
                heartbeat->fd = fd;
            else if (!conn_open(handover.conn, fd, tls_layer))
                return EXIT_MALFORMED;
        }
    }
    return EXIT_HEARTBEAT_TIMEOUT;
}

// Prints a line for each optional library that this host has: its name, and its version if it has
// one.
static int probe(void)
{
    if (tls_is_available())
        puts("libcrypto");
    math_print_libraries(stdout);
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "--probe") == 0)
        return probe();
    if (argc != 3) {
        fputs("usage: worker-session TIMEOUT_MS HOST_BYTES | --probe (run by \"prorata worker\", "
              "not by hand)\n",
              stderr);
        return EXIT_FAILURE;
    }
    image_cache_open(IMAGE_CACHE_FD);
    memory_limit = strtoull(argv[2], NULL, 10);
    signal(SIGHUP, SIG_IGN); // it is meant for the worker, which reloads
    shift_addresses();
    // Skip the exit handlers: other threads may be inside the driver, whose handlers would wait for
    // them.
    _exit((int)monitor(strtoull(argv[1], NULL, 10)));
}
