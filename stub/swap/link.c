#include "link.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "core/host_clock.h"
#include "residency.h"

enum { RECONNECT_NS = 100000000 };
static const uint64_t answer_timeout_ns = 10000000000;

static atomic_int connection = -1;
static uint64_t connect_at;

// Room for the one descriptor that a message may have.
union control {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

bool link_is_up(void)
{
    return connection >= 0;
}

static void disconnect(void)
{
    int fd = atomic_exchange(&connection, -1);
    close_fd(&fd);
}

bool link_connect(void)
{
    if (link_is_up() || host_now_ns() < connect_at || !grant_active(own_grant()))
        return false;
    connect_at = host_now_ns() + RECONNECT_NS;
    connection = grant_connect(own_grant(), JOIN_SWAPPING);
    return link_is_up();
}

static bool send_message(struct swap_message message, int fd)
{
    union control control = {.header = {.cmsg_len = CMSG_LEN(sizeof fd),
                                        .cmsg_level = SOL_SOCKET,
                                        .cmsg_type = SCM_RIGHTS}};
    memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
    struct msghdr header = {.msg_iov = &(struct iovec){&message, sizeof message},
                            .msg_iovlen = 1,
                            .msg_control = fd < 0 ? NULL : &control,
                            .msg_controllen = fd < 0 ? 0 : sizeof control};
    return link_is_up() && sendmsg(connection, &header, MSG_NOSIGNAL) == sizeof message;
}

// Returns false if there is no message now. The caller closes `fd`.
static bool receive_message(struct swap_message *message, int *fd)
{
    union control control;
    struct msghdr header = {.msg_iov = &(struct iovec){message, sizeof *message},
                            .msg_iovlen = 1,
                            .msg_control = &control,
                            .msg_controllen = sizeof control};
    ssize_t size = recvmsg(connection, &header, MSG_CMSG_CLOEXEC);
    if (size > 0 && header.msg_controllen >= CMSG_LEN(sizeof *fd))
        memcpy(fd, CMSG_DATA(&control.header), sizeof *fd);
    if (size != sizeof *message && (size >= 0 || errno != EAGAIN))
        disconnect();
    return size == sizeof *message;
}

// If the socket's buffer is full, the hypervisor has reports to read already.
void link_report(void)
{
    send_message((struct swap_message){.kind = SWAP_CHANGED}, -1);
}

static void await_readable(int other, uint64_t timeout_ns)
{
    struct pollfd wanted[] = {{.fd = connection, .events = POLLIN},
                              {.fd = other, .events = POLLIN}};
    struct timespec timeout = timespec_of(timeout_ns);
    ppoll(wanted, 2, &timeout, NULL);
}

void link_sleep(int other, uint64_t timeout_ns)
{
    bool will_reconnect = !link_is_up() && grant_active(own_grant());
    await_readable(other, will_reconnect ? min_u64(timeout_ns, RECONNECT_NS) : timeout_ns);
    for (bool has_more = link_is_up(); has_more;) {
        SCOPED_FD fd = -1;
        has_more = receive_message(&(struct swap_message){0}, &fd);
    }
}

bool link_request_image(int *image, uint64_t bytes)
{
    if (!send_message((struct swap_message){.kind = SWAP_IMAGE, .bytes = bytes}, *image))
        return false;
    uint64_t deadline = host_now_ns() + answer_timeout_ns;
    while (link_is_up() && host_now_ns() < deadline) {
        struct swap_message answer;
        SCOPED_FD fd = -1;
        if (!receive_message(&answer, &fd)) {
            await_readable(-1, link_is_up() ? sat_sub(deadline, host_now_ns()) : 0);
        } else if (answer.kind == SWAP_IMAGE) {
            if (*image < 0 && fd >= 0)
                *image = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
            return *image >= 0 && answer.bytes == bytes;
        }
    }
    disconnect(); // so that a late answer is not taken for that of the next request
    return false;
}

__attribute__((constructor)) static void register_fork_handler(void)
{
    on_fork_in_child(disconnect);
}
