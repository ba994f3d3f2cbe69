// Buffered reads and writes on a socket, with or without TLS.
#include "channel.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

// From this size, a system call of its own costs less than a copy through a buffer.
enum { UNBUFFERED_BYTES = 32 << 10, MAX_IO_BYTES = 1 << 30, TLS_RECORD = 16 << 10 };

ssize_t socket_send(int fd, const void *data, size_t bytes, int flags)
{
    return TEMP_FAILURE_RETRY(send(fd, data, bytes, flags | MSG_NOSIGNAL));
}

ssize_t socket_receive(int fd, void *data, size_t bytes, int flags)
{
    return TEMP_FAILURE_RETRY(recv(fd, data, bytes, flags));
}

static bool send_all(struct channel *channel, const char *data, size_t bytes, int flags)
{
    const struct tls_layer *tls_layer = &channel->tls_layer;
    while (bytes) {
        size_t piece = min_u64(bytes, MAX_IO_BYTES);
        ssize_t sent = tls_layer->state ? tls_layer->send(tls_layer->state, data, (int)piece)
                                        : socket_send(channel->fd, data, piece, flags);
        if (sent <= 0)
            return false;
        data += sent;
        bytes -= (size_t)sent;
    }
    return true;
}

static size_t receive_some(struct channel *channel, char *data, size_t bytes, int flags)
{
    const struct tls_layer *tls_layer = &channel->tls_layer;
    size_t piece = min_u64(bytes, MAX_IO_BYTES);
    ssize_t received = tls_layer->state ? tls_layer->receive(tls_layer->state, data, (int)piece)
                                        : socket_receive(channel->fd, data, piece, flags);
    return received > 0 ? (size_t)received : 0;
}

static bool send_pending(struct channel *channel, int flags)
{
    size_t bytes = channel->pending;
    channel->pending = 0;
    return send_all(channel, channel->out, bytes, flags);
}

bool channel_flush(struct channel *channel)
{
    return send_pending(channel, 0);
}

// Returns zero if the socket is full. A TLS record cannot be left half written, so records are sent
// one at a time, each after polling for space.
static ssize_t send_nonblocking(struct channel *channel, const char *data, size_t bytes)
{
    const struct tls_layer *tls_layer = &channel->tls_layer;
    if (!tls_layer->state) {
        ssize_t sent = socket_send(channel->fd, data, bytes, MSG_DONTWAIT);
        return sent < 0 && errno == EAGAIN ? 0 : sent;
    }
    if (poll(&(struct pollfd){channel->fd, POLLOUT, 0}, 1, 0) != 1)
        return 0;
    bytes = min_u64(bytes, TLS_RECORD);
    return send_all(channel, data, bytes, 0) ? (ssize_t)bytes : -1;
}

bool channel_try_flush(struct channel *channel)
{
    size_t done = 0;
    ssize_t sent = 0;
    while (done < channel->pending) {
        sent = send_nonblocking(channel, channel->out + done, channel->pending - done);
        if (sent <= 0)
            break;
        done += (size_t)sent;
    }
    channel->pending -= done;
    memmove(channel->out, channel->out + done, channel->pending);
    return sent >= 0;
}

char *channel_reserve(struct channel *channel)
{
    size_t largest = MAX_BODY + sizeof(struct reply);
    bool fits = CHANNEL_BUFFER - channel->pending >= largest || channel_flush(channel);
    return fits ? channel->out + channel->pending : NULL;
}

bool channel_write(struct channel *channel, const void *data, size_t bytes)
{
    if (bytes >= UNBUFFERED_BYTES)
        return send_pending(channel, MSG_MORE) && send_all(channel, data, bytes, 0);
    if (bytes > CHANNEL_BUFFER - channel->pending && !channel_flush(channel))
        return false;
    memcpy(channel->out + channel->pending, data, bytes);
    channel->pending += bytes;
    return true;
}

const char *channel_take(struct channel *channel, size_t bytes)
{
    while (channel->end - channel->start < bytes) {
        channel->end -= channel->start;
        memmove(channel->in, channel->in + channel->start, channel->end);
        channel->start = 0;
        // Limit the read-ahead, or bulk data would be copied through the buffer.
        size_t wanted = max_u64(bytes, UNBUFFERED_BYTES / 2) - channel->end;
        size_t received = receive_some(channel, channel->in + channel->end, wanted, 0);
        if (!received)
            return NULL;
        channel->end += received;
    }
    channel->start += bytes;
    return channel->in + channel->start - bytes;
}

bool channel_read(struct channel *channel, void *data, size_t bytes)
{
    size_t done = bytes < UNBUFFERED_BYTES ? bytes : min_u64(bytes, channel->end - channel->start);
    const char *buffered = channel_take(channel, done);
    if (!buffered)
        return false;
    memcpy(data, buffered, done);
    while (done < bytes) {
        size_t received = receive_some(channel, (char *)data + done, bytes - done, MSG_WAITALL);
        if (!received)
            return false;
        done += received;
    }
    return true;
}

// Merges contiguous rows into one.
static struct region coalesce_rows(const struct region *rows)
{
    uint64_t bytes = volume(rows->shape);
    return bytes == span(rows) ? (struct region){rows->place, {bytes, 1, 1}} : *rows;
}

bool channel_write_rows(struct channel *channel, const struct region *rows)
{
    struct region all = coalesce_rows(rows);
    for (uint64_t row = 0; all.shape.width && row < all.shape.height * all.shape.depth; row++)
        if (!channel_write(channel, (void *)row_address(&all, row), all.shape.width))
            return false;
    return true;
}

bool channel_read_rows(struct channel *channel, const struct region *rows, uint64_t from,
                       uint64_t to)
{
    struct region all = coalesce_rows(rows);
    uint64_t width = all.shape.width;
    while (from < to) {
        uint64_t bytes = min_u64(to - from, width - from % width);
        if (!channel_read(channel, (char *)row_address(&all, from / width) + from % width, bytes))
            return false;
        from += bytes;
    }
    return true;
}
