// A second process, and messages to and from it.
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "experiment.h"

union control {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
};

int start_peer(void (*run)(int socket, size_t argument), size_t argument, int *pid)
{
    int sockets[2];
    MUST_SYS(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets));
    *pid = (int)MUST_SYS(fork());
    if (*pid == 0) {
        MUST_SYS(prctl(PR_SET_PDEATHSIG, SIGKILL));
        close(sockets[0]);
        run(sockets[1], argument);
        _Exit(EXIT_SUCCESS);
    }
    close(sockets[1]);
    return sockets[0];
}

void send_message(int socket, const void *data, size_t bytes, int descriptor)
{
    union control control = {
        .header = {.cmsg_len = CMSG_LEN(sizeof descriptor), SOL_SOCKET, SCM_RIGHTS}};
    memcpy(CMSG_DATA(&control.header), &descriptor, sizeof descriptor);
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)data, bytes}, .msg_iovlen = 1};
    if (descriptor >= 0) {
        message.msg_control = &control;
        message.msg_controllen = sizeof control;
    }
    MUST_SYS(sendmsg(socket, &message, MSG_NOSIGNAL));
}

int receive_message(int socket, void *data, size_t bytes)
{
    union control control;
    struct msghdr message = {.msg_iov = &(struct iovec){data, bytes},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    if ((size_t)MUST_SYS(TEMP_FAILURE_RETRY(recvmsg(socket, &message, 0))) != bytes)
        fail("the other process has exited");
    int descriptor = -1;
    if (CMSG_FIRSTHDR(&message))
        memcpy(&descriptor, CMSG_DATA(&control.header), sizeof descriptor);
    return descriptor;
}

void send_number(int socket, uint64_t number)
{
    send_message(socket, &number, sizeof number, -1);
}

uint64_t receive_number(int socket)
{
    uint64_t number;
    receive_message(socket, &number, sizeof number);
    return number;
}
