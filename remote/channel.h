// Buffered I/O on a blocking socket. Large transfers bypass the buffers. Every function that
// returns bool returns false once the connection has failed.
#pragma once

#include <sys/types.h>

#include "wire.h"

enum { CHANNEL_BUFFER = 2 * MAX_BODY };

// An optional TLS layer over the socket. Each function returns the bytes moved, or zero or less on
// failure.
struct tls_layer {
    int (*send)(void *state, const void *data, int bytes);
    int (*receive)(void *state, void *data, int bytes);
    void *state;
};

struct channel {
    int fd;
    struct tls_layer tls_layer; // its state is NULL without TLS
    size_t pending;             // unsent bytes in `out`
    size_t start, end;          // the unread range of `in`
    char out[CHANNEL_BUFFER], in[CHANNEL_BUFFER];
};

// send and recv, retried on EINTR and without SIGPIPE.
ssize_t socket_send(int fd, const void *data, size_t bytes, int flags);
ssize_t socket_receive(int fd, void *data, size_t bytes, int flags);

bool channel_flush(struct channel *channel);
bool channel_write(struct channel *channel, const void *data, size_t bytes);
bool channel_read(struct channel *channel, void *data, size_t bytes);

// Sends as much buffered data as is possible without blocking.
bool channel_try_flush(struct channel *channel);

// Returns buffer space for one frame, or NULL. The caller fills it and adds its size to `pending`.
char *channel_reserve(struct channel *channel);

// Returns a pointer to the next bytes (at most a buffer's worth), valid until the next read, or
// NULL.
const char *channel_take(struct channel *channel, size_t bytes);

// These transfer a region of this process's memory row by row: all of it, or bytes `from` up to
// `to`.
bool channel_write_rows(struct channel *channel, const struct region *rows);
bool channel_read_rows(struct channel *channel, const struct region *rows, uint64_t from,
                       uint64_t to);

// A bounds-checked position in a message body. Failure is sticky, so a caller checks it once at the
// end.
struct cursor {
    char *at, *end;
    bool failed;
};

static inline char *cursor_skip(struct cursor *cursor, size_t bytes)
{
    if (bytes > (size_t)(cursor->end - cursor->at))
        cursor->failed = true;
    if (cursor->failed)
        return NULL;
    cursor->at += bytes;
    return cursor->at - bytes;
}

static inline void cursor_put(struct cursor *cursor, const void *data, size_t bytes)
{
    char *buffer = cursor_skip(cursor, bytes);
    if (buffer && bytes)
        __builtin_memcpy(buffer, data, bytes);
}

static inline void cursor_put_number(struct cursor *cursor, uint64_t number)
{
    cursor_put(cursor, &number, sizeof number);
}

// If `data` is NULL the bytes are discarded.
static inline void cursor_get(struct cursor *cursor, void *data, size_t bytes)
{
    const char *found = cursor_skip(cursor, bytes);
    if (found && data)
        __builtin_memcpy(data, found, bytes);
}

static inline uint64_t cursor_get_number(struct cursor *cursor)
{
    uint64_t number = 0;
    cursor_get(cursor, &number, sizeof number);
    return number;
}

// A string is encoded as its size, including the terminator, and then its bytes.
static inline void cursor_put_string(struct cursor *cursor, const char *string)
{
    size_t bytes = __builtin_strlen(string) + 1;
    cursor_put_number(cursor, bytes);
    cursor_put(cursor, string, bytes);
}

// Returns "" if the cursor fails.
static inline const char *cursor_get_string(struct cursor *cursor)
{
    uint64_t bytes = cursor_get_number(cursor);
    const char *string = cursor_skip(cursor, bytes);
    if (!string || !bytes || string[bytes - 1] != '\0')
        cursor->failed = true;
    return cursor->failed ? "" : string;
}
