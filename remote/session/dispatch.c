// Decodes a request according to its row of the table, makes the call and encodes the reply. Every
// pointer that a call receives comes from the connection's arena or the handle table, never from
// the wire.
#include <string.h>

#include "serve_math.h"
#include "session.h"

struct frame {
    const struct call *call;
    struct request header;
    struct bulk bulk;
    struct cursor arena;
    uint64_t arguments[MAX_ARGUMENTS];
    uint64_t numbers[MAX_ARGUMENTS]; // the raw values from the wire
};

// Allocates an argument in the arena, initialized from `data`, or with zeros if that is NULL.
static uint64_t arena_alloc(struct frame *frame, const void *data, size_t bytes)
{
    char *buffer = cursor_skip(&frame->arena, (bytes + 15) & ~(size_t)15);
    if (buffer && data)
        memcpy(buffer, data, bytes);
    else if (buffer)
        memset(buffer, 0, bytes);
    return (uintptr_t)buffer;
}

static void decode_argument(struct frame *frame, int i, struct cursor *body)
{
    const struct argument *argument = &frame->call->arguments[i];
    uint64_t *value = &frame->arguments[i];
    uint64_t *number = &frame->numbers[i];
    switch ((enum argument_kind)argument->kind) {
    case ARG_VALUE:
    case ARG_HANDLE:
    case ARG_ENDED:
    case ARG_ID:
        *number = cursor_get_number(body);
        *value = *number;
        break;
    case ARG_MADE:
    case ARG_PART:
    case ARG_KNOWN:
    case ARG_OUT:
    case ARG_MAYBE:
    case ARG_NAME:
    case ARG_COUNT:
        *value = arena_alloc(frame, NULL, argument->bytes);
        break;
    case ARG_IN:
    case ARG_INOUT:
    case ARG_VERSIONED:
        *value = arena_alloc(frame, cursor_skip(body, argument->bytes), argument->bytes);
        break;
    case ARG_STRING: {
        const char *string = cursor_get_string(body);
        *value = arena_alloc(frame, string, strlen(string) + 1);
        break;
    }
    case ARG_BYTES:
    case ARG_TEXT:
        *number = cursor_get_number(body);
        body->failed |= *number > MAX_ARRAY;
        if (!body->failed) {
            const char *data = argument->kind == ARG_BYTES ? cursor_skip(body, *number) : NULL;
            *value = arena_alloc(frame, data, *number);
        }
        break;
    case ARG_SIZE:
        *value = frame->numbers[i - 1];
        break;
    case ARG_LIST:
        *number = cursor_get_number(body);
        body->failed |= *number > MAX_ARRAY / argument->bytes;
        if (!body->failed && *number)
            *value = arena_alloc(frame, NULL, *number * argument->bytes);
        break;
    case ARG_SOURCE:
    case ARG_SINK:
        *value = (uintptr_t)&frame->bulk;
        break;
    case ARG_WAIT:
        *value = frame->header.wants_reply;
        break;
    }
}

static bool decode(struct frame *frame, struct cursor body)
{
    const struct call *call = frame->call;
    for (int i = 0; i < call->count && !body.failed; i++)
        decode_argument(frame, i, &body);
    bool wants_reply = !(call->flags & ONE_WAY), may_wait = argument_of_kind(call, ARG_WAIT) >= 0;
    return !body.failed && !frame->arena.failed && body.at == body.end &&
           (frame->header.wants_reply == wants_reply ||
            (may_wait && frame->header.wants_reply == 1)) &&
           (!frame->header.bulk || argument_of_kind(call, ARG_SOURCE) >= 0);
}

// Resolves handles, and makes the checks whose failure is the application's error and not a
// protocol violation.
static int resolve(struct frame *frame)
{
    const struct call *call = frame->call;
    for (int i = 0; i < call->count; i++) {
        const struct argument *argument = &call->arguments[i];
        uint64_t *value = &frame->arguments[i];
        uint64_t last_constant =
            argument->handle_kind == KIND_STREAM ? (uintptr_t)CU_STREAM_PER_THREAD : 0;
        if ((argument->kind == ARG_HANDLE || argument->kind == ARG_ENDED) &&
            *value > last_constant) {
            SCOPED_OBJECT(object, *value, argument->handle_kind);
            *value = (uintptr_t)object.driver_handle;
        } else if (argument->kind == ARG_COUNT) {
            *(unsigned *)*value = (unsigned)frame->numbers[argument_of_kind(call, ARG_LIST)];
        } else if (argument->kind == ARG_VERSIONED &&
                   (*(unsigned *)*value & 0xffffff) != argument->bytes) {
            return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
        }
    }
    return CUDA_SUCCESS;
}

// After a successful call, replaces the driver's handles in its outputs with opaque IDs.
static int record_handles(struct frame *frame)
{
    const struct call *call = frame->call;
    for (int i = 0; i < call->count; i++) {
        const struct argument *argument = &call->arguments[i];
        enum handle_kind kind = argument->handle_kind;
        if (argument->kind == ARG_ENDED) {
            handle_destroy(frame->numbers[i]);
        } else if (argument->kind == ARG_KNOWN) {
            frame->numbers[i] = handle_of(kind, *(void **)frame->arguments[i]);
        } else if (argument->kind == ARG_MADE || argument->kind == ARG_PART) {
            void *driver_handle = *(void **)frame->arguments[i];
            int owner = kind == KIND_DEVICE ? -1 : argument_of_kind(call, ARG_HANDLE);
            frame->numbers[i] =
                argument->kind == ARG_MADE
                    ? handle_new(kind, driver_handle, NULL)
                    : handle_child(kind, driver_handle, owner < 0 ? 0 : frame->numbers[owner]);
            CHECK_OR_FAIL(frame->numbers[i] || !driver_handle, OUT_OF_MEMORY);
        }
    }
    return CUDA_SUCCESS;
}

static void encode_output(const struct frame *frame, int i, struct cursor *body)
{
    const struct argument *argument = &frame->call->arguments[i];
    const void *output = (void *)frame->arguments[i];
    uint64_t count;
    switch (argument->kind) {
    case ARG_MADE:
    case ARG_PART:
    case ARG_KNOWN:
        cursor_put_number(body, frame->numbers[i]);
        break;
    case ARG_OUT:
    case ARG_MAYBE:
    case ARG_INOUT:
    case ARG_VERSIONED:
    case ARG_COUNT:
        cursor_put(body, output, argument->bytes);
        break;
    case ARG_NAME:
        output = *(const char *const *)output;
        cursor_put_string(body, output && strlen(output) < MAX_ARRAY ? output : "");
        break;
    case ARG_TEXT:
        count = min_u64(strnlen(output, frame->numbers[i]) + 1, frame->numbers[i]);
        cursor_put_number(body, count);
        cursor_put(body, output, count);
        break;
    case ARG_LIST:
        count = min_u64(*(unsigned *)frame->arguments[argument_of_kind(frame->call, ARG_COUNT)],
                        frame->numbers[i]);
        cursor_put_number(body, count);
        cursor_put(body, output, count * argument->bytes);
        break;
    }
}

static bool send_reply(struct conn *conn, const struct frame *frame, int result, bool has_outputs)
{
    const struct call *call = frame->call;
    // A math call never reports another's error, since frameworks catch those and try another way.
    unsigned flags = (call->flags & (ONE_WAY | MATH)) == ONE_WAY ? SYNCS : call->flags;
    struct reply reply = {
        .kind = REPLY_RESULT, .failed_call = frame->header.call, .result = result};
    if (flags & DELIVERS)
        deliver(&reply);
    struct failure earlier = flags & REPORTS ? conn_take_failure(conn) : (struct failure){0};
    if (earlier.result) {
        reply.result = earlier.result;
        reply.failed_call = earlier.call;
    }
    char *buffer = channel_reserve(&conn->channel);
    if (!buffer)
        return false;
    struct cursor body = {buffer + sizeof reply, buffer + sizeof reply + MAX_BODY, false};
    for (int i = 0; has_outputs && i < call->count; i++)
        encode_output(frame, i, &body);
    reply.bytes = (uint32_t)(body.at - buffer - sizeof reply);
    memcpy(buffer, &reply, sizeof reply);
    conn->channel.pending += sizeof reply + reply.bytes;
    return channel_flush(&conn->channel);
}

bool serve_request(struct conn *conn, enum exit_status *exit_status)
{
    struct frame frame = {.arena = {conn->arena, conn->arena + sizeof conn->arena, false}};
    *exit_status = EXIT_CLOSED;
    if (!channel_read(&conn->channel, &frame.header, sizeof frame.header))
        return false;
    enum call_id id = frame.header.call;
    size_t bytes = frame.header.bytes;
    if (id >= CALL_TOTAL || bytes > MAX_BODY) {
        *exit_status = EXIT_MALFORMED;
        return false;
    }
    char *body = (char *)channel_take(&conn->channel, bytes);
    if (!body)
        return false;
    frame.call = &calls[id];
    frame.bulk = (struct bulk){&conn->channel, frame.header.bulk, false};
    if (!decode(&frame, (struct cursor){body, body + bytes, false})) {
        *exit_status = EXIT_MALFORMED;
        return false;
    }

    int result = resolve(&frame);
    bool invoked = !result;
    if (invoked)
        result = (frame.call->flags & MATH ? invoke_math : invoke)(id, frame.arguments);
    if (!result)
        result = record_handles(&frame);
    while (frame.bulk.left && !frame.bulk.broken)
        bulk_read(&frame.bulk, conn->chunk, min_u64(frame.bulk.left, MAX_CHUNK));
    if (frame.bulk.broken)
        return false;

    atomic_store_explicit(&conn->calls, conn->calls + 1, memory_order_relaxed);
    if (id == CALL_expect)
        count_expectation();
    else if (id != CALL_after)
        conn->last_failed = result;
    if (frame.header.wants_reply)
        return send_reply(conn, &frame, result,
                          invoked && (!result || frame.call->flags & EXPLAINS));
    conn_advance(conn, id, result);
    return true;
}

int bulk_read(struct bulk *bulk, void *data, size_t bytes)
{
    CHECK_ARGUMENT(bytes <= bulk->left);
    bulk->left -= bytes;
    bulk->broken |= !channel_read(bulk->channel, data, bytes);
    return bulk->broken ? CUDA_ERROR_UNKNOWN : CUDA_SUCCESS;
}

int bulk_write(struct bulk *bulk, const void *data, size_t bytes)
{
    struct reply header = {.bytes = (uint32_t)bytes, .kind = REPLY_DATA};
    bulk->broken |= !channel_write(bulk->channel, &header, sizeof header) ||
                    !channel_write(bulk->channel, data, bytes);
    return bulk->broken ? CUDA_ERROR_UNKNOWN : CUDA_SUCCESS;
}
