// Encodes a call according to its row of the table, and decodes the reply. Output from the worker
// is never written beyond the capacity that the caller gave.
#include <errno.h>
#include <string.h>

#include "../blas_status.h"
#include "client.h"
#include "log.h"

_Thread_local uint64_t context_switches;

static const char closed[] = "the connection was closed";
static const char malformed[] = "the worker sent a malformed message";

static const char *bulk_failure(void)
{
    return errno == EFAULT ? "the application passed an invalid host pointer to a memory copy"
                           : closed;
}

static uint64_t argument_or_zero(const struct call *call, const uint64_t *arguments,
                                 enum argument_kind kind)
{
    int i = argument_of_kind(call, kind);
    return i < 0 ? 0 : arguments[i];
}

// Returns the capacity of a TEXT in bytes, or of a LIST in elements.
static uint64_t capacity_of(const struct call *call, const uint64_t *arguments, int i)
{
    if (call->arguments[i].kind == ARG_TEXT)
        return min_u64(arguments[i + 1], MAX_ARRAY);
    const unsigned *count = (void *)argument_or_zero(call, arguments, ARG_COUNT);
    return arguments[i] && count ? min_u64(*count, MAX_ARRAY / call->arguments[i].bytes) : 0;
}

// Returns false if a required pointer is NULL, or the data is too large.
static bool encode_argument(const struct call *call, const uint64_t *arguments, int i,
                            struct request *header, struct cursor *body)
{
    const struct argument *argument = &call->arguments[i];
    const void *pointer = (void *)arguments[i];
    switch ((enum argument_kind)argument->kind) {
    case ARG_VALUE:
    case ARG_HANDLE:
    case ARG_ENDED:
    case ARG_ID:
        cursor_put_number(body, arguments[i]);
        return true;
    case ARG_MADE:
    case ARG_PART:
    case ARG_KNOWN:
    case ARG_OUT:
    case ARG_NAME:
    case ARG_COUNT:
        return pointer;
    case ARG_IN:
    case ARG_INOUT:
    case ARG_VERSIONED:
        if (pointer)
            cursor_put(body, pointer, argument->bytes);
        return pointer;
    case ARG_STRING:
        if (pointer)
            cursor_put_string(body, pointer);
        return pointer;
    case ARG_BYTES:
        cursor_put_number(body, arguments[i + 1]);
        cursor_put(body, pointer, arguments[i + 1]);
        return arguments[i + 1] <= MAX_ARRAY;
    case ARG_TEXT:
    case ARG_LIST:
        cursor_put_number(body, capacity_of(call, arguments, i));
        return argument->kind == ARG_LIST || (pointer && (int)arguments[i + 1] >= 0);
    case ARG_SOURCE:
        header->bulk = volume(((const struct bulk *)pointer)->rows.shape);
        return true;
    case ARG_WAIT:
        header->wants_reply = arguments[i];
        return true;
    case ARG_MAYBE:
    case ARG_SIZE:
    case ARG_SINK:
        return true;
    }
    return false;
}

// Fills `body` from its start, header included.
static bool encode(enum call_id id, const uint64_t *arguments, struct cursor *body)
{
    const struct call *call = &calls[id];
    struct request header = {.call = id, .wants_reply = !(call->flags & ONE_WAY)};
    char *start = cursor_skip(body, sizeof header);
    for (int i = 0; i < call->count; i++)
        if (!encode_argument(call, arguments, i, &header, body))
            return false;
    header.bytes = (uint32_t)(body->at - start - sizeof header);
    memcpy(start, &header, sizeof header);
    return !body->failed;
}

int write_request(struct conn *conn, enum call_id id, const uint64_t *arguments)
{
    char *buffer = channel_reserve(&conn->channel);
    if (!buffer)
        return session_fail(conn->session, closed);
    struct cursor body = {buffer, buffer + sizeof(struct request) + MAX_BODY, false};
    if (!encode(id, arguments, &body))
        return library.invalid;
    conn->channel.pending += (size_t)(body.at - buffer);
    return 0;
}

// A call that names its streams, events and graphs is ordered only after other calls on those. One
// that uses the legacy stream, or names none, is ordered after everything.
static struct order_scope scope_of(const struct call *call, const uint64_t *arguments)
{
    struct order_scope scope = {0};
    bool named = false;
    for (int i = 0; i < call->count; i++) {
        enum handle_kind kind = call->arguments[i].handle_kind;
        handle id = arguments[i];
        if (call->arguments[i].conversion == CONVERT_STATE) {
            kind = KIND_STREAM;
            id = ((const struct math_state *)arguments[i])->stream;
        }
        if (kind != KIND_STREAM && kind != KIND_EVENT && kind != KIND_EXEC)
            continue;
        named = true;
        if (id <= (uintptr_t)CU_STREAM_LEGACY)
            scope.global = true;
        else if (id != (uintptr_t)CU_STREAM_PER_THREAD)
            scope.classes |= 1ULL << id % OBJECT_CLASSES;
    }
    scope.global |= !named;
    return call->flags & ANY_TIME ? (struct order_scope){0} : scope;
}

static int send_call(struct conn *conn, enum call_id id, const uint64_t *arguments,
                     bool wants_reply)
{
    const struct call *call = &calls[id];
    struct order_scope scope = scope_of(call, arguments);
    if (!(call->flags & ANY_TIME) && !conn_order_after_others(conn, scope, wants_reply))
        return library.lost;
    TRY(write_request(conn, id, arguments));
    const struct bulk *source = (void *)argument_or_zero(call, arguments, ARG_SOURCE);
    if (source && !channel_write_rows(&conn->channel, &source->rows))
        return session_fail(conn->session, bulk_failure());
    if (!wants_reply) {
        conn_note_issued(conn, scope);
        return 0;
    }
    if (conn->unsent)
        conn->unsent = false;
    return channel_flush(&conn->channel) ? 0 : session_fail(conn->session, closed);
}

// A NAME points into `body`.
static bool decode(const struct call *call, const uint64_t *arguments, struct cursor body)
{
    int list = argument_of_kind(call, ARG_LIST);
    uint64_t capacity = list < 0 ? 0 : capacity_of(call, arguments, list);
    uint64_t listed = 0;
    for (int i = 0; i < call->count; i++) {
        const struct argument *argument = &call->arguments[i];
        void *output = (void *)arguments[i];
        uint64_t count;
        switch (argument->kind) {
        case ARG_MADE:
        case ARG_PART:
        case ARG_KNOWN:
        case ARG_OUT:
        case ARG_MAYBE:
        case ARG_INOUT:
        case ARG_VERSIONED:
        case ARG_COUNT:
            cursor_get(&body, output, argument->bytes);
            break;
        case ARG_NAME:
            *(const char **)output = cursor_get_string(&body);
            break;
        case ARG_TEXT:
            count = cursor_get_number(&body);
            if (count > capacity_of(call, arguments, i))
                return false;
            cursor_get(&body, output, count);
            if (count && !body.failed)
                ((char *)output)[count - 1] = '\0';
            break;
        case ARG_LIST:
            listed = cursor_get_number(&body);
            if (listed > capacity)
                return false;
            cursor_get(&body, output, listed * argument->bytes);
            break;
        }
    }
    const unsigned *total = (void *)argument_or_zero(call, arguments, ARG_COUNT);
    return !body.failed && body.at == body.end && (!total || listed == min_u64(*total, capacity));
}

static bool await_deliveries(struct session *session, uint64_t count)
{
    if (session->deliveries >= count)
        return true;
    pthread_mutex_lock(&session->mutex);
    while (session->deliveries < count && !session->lost)
        pthread_cond_wait(&session->delivered, &session->mutex);
    pthread_mutex_unlock(&session->mutex);
    return !session->lost;
}

// Deliveries are applied in order, so that an old copy never overwrites a newer one to the same
// address.
static const char *take_delivery(struct conn *conn, const struct reply *reply)
{
    struct session *session = conn->session;
    struct region region;
    if (reply->bytes != sizeof region || !library.locate)
        return malformed;
    if (!channel_read(&conn->channel, &region, sizeof region) ||
        !await_deliveries(session, reply->deliveries - 1))
        return closed;
    if (!library.locate(&region))
        return malformed;
    if (!channel_read_rows(&conn->channel, &region, 0, volume(region.shape)))
        return bulk_failure();
    pthread_mutex_lock(&session->mutex);
    session->deliveries++;
    pthread_cond_broadcast(&session->delivered);
    pthread_mutex_unlock(&session->mutex);
    return NULL;
}

// Reads data and deliveries up to the header of the call's result. Returns NULL, or the error that
// ends the session.
static const char *await_result(struct conn *conn, const struct bulk *sink, struct reply *reply)
{
    uint64_t filled = 0;
    uint64_t capacity = sink ? volume(sink->rows.shape) : 0;
    while (true) {
        if (!channel_read(&conn->channel, reply, sizeof *reply))
            return closed;
        if (reply->kind == REPLY_RESULT) {
            bool valid = reply->bytes <= MAX_BODY && reply->failed_call < CALL_TOTAL;
            return valid && (reply->result || filled == capacity) ? NULL : malformed;
        }
        if (reply->kind == REPLY_DELIVERY) {
            const char *error = take_delivery(conn, reply);
            if (error)
                return error;
        } else if (reply->kind != REPLY_DATA || !reply->bytes || reply->bytes > capacity - filled) {
            return malformed;
        } else if (channel_read_rows(&conn->channel, &sink->rows, filled, filled + reply->bytes)) {
            filled += reply->bytes;
        } else {
            return bulk_failure();
        }
    }
}

static const char *application_name(enum call_id id)
{
    return id == CALL_lt_matmul     ? "cublasLtMatmul"
           : id == CALL_dnn_execute ? "cudnnBackendExecute"
                                    : calls[id].name;
}

// Returns the error that a call gives for an earlier one-way call. A math library's status means
// nothing as a CUDA error, so its cause is always logged.
static int deferred_error(const struct call *call, const struct reply *reply)
{
    const char *failed = application_name(reply->failed_call);
    if (!(reply->result & MATH_STATUS)) {
        log_debug("%s returned error %d, deferred from an earlier %s", call->name,
                  (int)reply->result, failed);
        return (int)reply->result;
    }
    int status = (int)(reply->result & ~MATH_STATUS);
    log_line("an earlier %s failed on the worker with status %d (%s), which this thread now gets "
             "as an unknown CUDA error",
             failed, status,
             reply->failed_call < CALL_dnn_create ? blas_status(status).name : "a cudnnStatus_t");
    return CUDA_ERROR_UNKNOWN;
}

// If `key` is set, a successful reply is cached under it.
static int receive_reply(struct conn *conn, enum call_id id, const uint64_t *arguments,
                         const char *key, size_t key_bytes)
{
    const struct call *call = &calls[id];
    struct session *session = conn->session;
    struct reply reply;
    const char *error =
        await_result(conn, (void *)argument_or_zero(call, arguments, ARG_SINK), &reply);
    char *body = error ? NULL : (char *)channel_take(&conn->channel, reply.bytes);
    if (!body || !await_deliveries(session, reply.deliveries))
        return session_fail(session, error ? error : closed);
    if (reply.settled > session->settled && reply.settled == session->expected)
        session->settled = reply.settled;
    if (reply.result && reply.failed_call != id)
        reply.result = deferred_error(call, &reply);
    if (reply.result && !reply.bytes)
        return (int)reply.result;
    const struct cached_reply *kept =
        key && !reply.result ? reply_cache_add(session, key, key_bytes, body, reply.bytes) : NULL;
    if (kept)
        body = (char *)kept->data + key_bytes;
    else if (argument_of_kind(call, ARG_NAME) >= 0)
        return library.out_of_memory;
    return decode(call, arguments, (struct cursor){body, body + reply.bytes, false})
               ? (int)reply.result
               : session_fail(session, malformed);
}

static int exchange(enum call_id id, const uint64_t *arguments, const char *key, size_t key_bytes)
{
    const struct call *call = &calls[id];
    struct conn *conn;
    TRY(conn_get(&conn));
    if (revision_of(id) > conn->session->endpoint.revision) {
        LOG_ONCE("the worker at %s is too old for this application, which needs %s; upgrade "
                 "prorata on the worker's host",
                 conn->session->endpoint.name,
                 call->flags & MATH || id == CALL_open_math_library ? "cuBLAS or cuDNN"
                                                                    : call->name);
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    bool wants_reply = !(call->flags & ONE_WAY) || argument_or_zero(call, arguments, ARG_WAIT);
    if (call->flags & SWITCHES)
        context_switches++;
    pthread_mutex_lock(&conn->write_lock);
    int result = send_call(conn, id, arguments, wants_reply);
    pthread_mutex_unlock(&conn->write_lock);
    return result || !wants_reply ? result : receive_reply(conn, id, arguments, key, key_bytes);
}

static int call_cached(enum call_id id, const uint64_t *arguments)
{
    struct session *session;
    TRY(session_get(&session));
    char key[1024];
    struct cursor cursor = {key, key + sizeof key, false};
    if (session->reply_cache_disabled || !encode(id, arguments, &cursor))
        return exchange(id, arguments, NULL, 0);
    size_t bytes = (size_t)(cursor.at - key);
    const struct cached_reply *entry = reply_cache_find(session, key, bytes);
    if (!entry)
        return exchange(id, arguments, key, bytes);
    char *body = (char *)entry->data + bytes;
    decode(&calls[id], arguments, (struct cursor){body, body + entry->bytes, false});
    return 0;
}

int forward(enum call_id id, const uint64_t *arguments)
{
    return calls[id].flags & CACHED ? call_cached(id, arguments) : exchange(id, arguments, NULL, 0);
}
