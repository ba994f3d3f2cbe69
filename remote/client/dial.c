// Connects to the worker and performs the handshake.
#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client.h"
#include "log.h"

enum { HANDSHAKE_TIMEOUT_MS = 10000, IDLE_SECONDS = 30 };

#define TLS_PREFIX "tls://"

static bool parse_address(struct endpoint *endpoint, const char *text)
{
    endpoint->secure = strncmp(text, TLS_PREFIX, strlen(TLS_PREFIX)) == 0;
    if (endpoint->secure)
        text += strlen(TLS_PREFIX);
    int end = 0;
    sscanf(text, *text == '[' ? "[%255[^]]]:%7[0-9]%n" : "%255[^:]:%7[0-9]%n", endpoint->host,
           endpoint->port, &end);
    return end && !text[end];
}

int endpoint_from_environment(struct endpoint *endpoint)
{
    const char *address = getenv("PRORATA_REMOTE");
    const char *token = getenv("PRORATA_TOKEN");
    if (!address || !parse_address(endpoint, address)) {
        LOG_ONCE("the remote GPU library is loaded, but PRORATA_REMOTE is unset or invalid; set it "
                 "to the worker's HOST:PORT or tls://HOST:PORT");
        return library.lost;
    }
    // Trim the token, since one that was read from a file may end in a newline.
    token = token ? token + strspn(token, " \t\r\n") : "";
    size_t bytes = strlen(token);
    while (bytes && strchr(" \t\r\n", token[bytes - 1]))
        bytes--;
    if (!bytes || bytes > MAX_TOKEN) {
        LOG_ONCE("PRORATA_TOKEN is unset or longer than %d bytes; set it to the worker's token",
                 MAX_TOKEN);
        return library.forbidden;
    }
    snprintf(endpoint->name, sizeof endpoint->name, "%s", address);
    struct hello *hello = &endpoint->hello;
    *hello = (struct hello){WIRE_MAGIC, WIRE_VERSION, .token_bytes = (uint16_t)bytes,
                            .pid = (uint32_t)getpid()};
    memcpy(hello->token, token, bytes);
    snprintf(hello->program, sizeof hello->program, "%s", program_invocation_short_name);
    const char *error = endpoint->secure ? tls_prepare(endpoint) : NULL;
    if (error)
        LOG_ONCE("cannot use TLS: %s", error);
    return error ? library.lost : 0;
}

// Sets the timeout of each connect, read and write. Zero means none.
static void set_timeout(int fd, unsigned milliseconds)
{
    struct timeval limit = {milliseconds / 1000, milliseconds % 1000 * 1000};
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
}

static const char *last_error(void)
{
    if (errno == EAGAIN || errno == EINPROGRESS || errno == EALREADY)
        return "connection timed out";
    return errno ? strerror(errno) : "the peer closed the connection";
}

// TCP keep-alive stops a firewall from dropping a connection that is waiting for a long kernel.
static const char *connect_to(const struct endpoint *endpoint, int *connected)
{
    SCOPED_FD fd = socket(endpoint->address.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return last_error();
    set_timeout(fd, HANDSHAKE_TIMEOUT_MS);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){IDLE_SECONDS}, sizeof(int));
    // Use a fixed deadline, or a periodic signal would restart the wait forever.
    uint64_t deadline = now_ns() + HANDSHAKE_TIMEOUT_MS * 1000000ULL;
    while (connect(fd, (const struct sockaddr *)&endpoint->address, endpoint->address_bytes) != 0 &&
           errno != EISCONN)
        if (errno != EINTR || now_ns() > deadline)
            return errno == EINTR ? "connection timed out" : last_error();
    *connected = fd;
    fd = -1;
    return NULL;
}

static const char *connect_by_name(struct endpoint *endpoint, int *connected)
{
    struct addrinfo *all;
    int failure = getaddrinfo(endpoint->host, endpoint->port,
                              &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &all);
    if (failure)
        return gai_strerror(failure);
    const char *error = "the host name has no address";
    for (const struct addrinfo *each = all; each && error; each = each->ai_next) {
        endpoint->address_bytes = each->ai_addrlen;
        memcpy(&endpoint->address, each->ai_addr, each->ai_addrlen);
        error = connect_to(endpoint, connected);
    }
    freeaddrinfo(all);
    return error;
}

static const char *handshake(const struct endpoint *endpoint, const struct hello *hello,
                             struct channel *channel, struct welcome *welcome)
{
    const char *error = endpoint->secure ? tls_start(endpoint, channel) : NULL;
    if (error)
        return error;
    errno = 0;
    if (!channel_write(channel, hello, sizeof *hello) || !channel_flush(channel) ||
        !channel_read(channel, welcome, sizeof *welcome))
        return last_error();
    return memcmp(welcome->magic, WIRE_MAGIC, sizeof WIRE_MAGIC)
               ? "the peer is not a prorata worker"
               : NULL;
}

static int check_welcome(const struct endpoint *endpoint, struct welcome *welcome)
{
    if (welcome->version != WIRE_VERSION) {
        LOG_ONCE("the worker at %s uses protocol version %u, but this library uses version %u; "
                 "install the same release of prorata on both hosts",
                 endpoint->name, welcome->version, WIRE_VERSION);
        return library.version_mismatch;
    }
    if (welcome->status == HANDSHAKE_OK)
        return 0;
    welcome->reason[sizeof welcome->reason - 1] = '\0';
    for (char *c = welcome->reason; *c; c++)
        *c = *c >= ' ' && *c <= '~' ? *c : '?';
    LOG_ONCE("the worker at %s rejected the connection: %s", endpoint->name, welcome->reason);
    return welcome->status == HANDSHAKE_WRONG_TOKEN ? library.forbidden : library.lost;
}

int dial(struct endpoint *endpoint, enum role role, unsigned conn, struct channel *channel)
{
    struct hello hello = endpoint->hello;
    struct welcome welcome;
    hello.role = role;
    hello.conn = (uint16_t)conn;
    channel->fd = -1;
    const char *error = role == ROLE_CALLS ? connect_to(endpoint, &channel->fd)
                                           : connect_by_name(endpoint, &channel->fd);
    if (!error)
        error = handshake(endpoint, &hello, channel, &welcome);
    if (error)
        LOG_ONCE("cannot connect to the worker at %s: %s", endpoint->name, error);
    int result = error ? library.lost : check_welcome(endpoint, &welcome);
    if (result) {
        tls_end(channel);
        close_fd(&channel->fd);
        return result;
    }
    if (role != ROLE_CALLS) {
        memcpy(endpoint->hello.key, welcome.key, sizeof welcome.key);
        endpoint->revision = welcome.revision;
        endpoint->timeout_ms = welcome.timeout_ms ? welcome.timeout_ms : HANDSHAKE_TIMEOUT_MS;
    }
    // A call connection has no timeout, since a kernel may take any time. The heartbeat detects a
    // dead worker.
    set_timeout(channel->fd, role == ROLE_CALLS ? 0 : endpoint->timeout_ms);
    return 0;
}
