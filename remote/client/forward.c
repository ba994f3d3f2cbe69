// Encodes a call by its row of the table, and decodes the reply. What the worker sends is written
// only within the room that the caller gave.
#include <errno.h>
#include <string.h>

#include "client.h"
#include "log.h"

_Thread_local uint64_t context_switches;

static const char closed[] = "the connection was closed";
static const char garbled[] = "it sent something that this library does not understand";

static const char *bulk_failure(void)
{
    return errno == EFAULT ? "the program asked for a copy with host memory that it does not have"
                           : closed;
}

static uint64_t argument_or_zero(const struct call *call, const uint64_t *arguments,
                                 enum argument_kind kind)
{
    int i = argument_of_kind(call, kind);
    return i < 0 ? 0 : arguments[i];
}

// How many bytes a TEXT has room for, or how many elements a LIST.
static uint64_t room_of(const struct call *call, const uint64_t *arguments, int i)
{
    if (call->arguments[i].kind == ARG_TEXT)
        return min_u64(arguments[i + 1], MAX_ARRAY);
    const unsigned *count = (void *)argument_or_zero(call, arguments, ARG_COUNT);
    return arguments[i] && count ? min_u64(*count, MAX_ARRAY / call->arguments[i].bytes) : 0;
}

// Returns false if the caller has left out a pointer, or given too much.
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
        cursor_put_number(body, room_of(call, arguments, i));
        return argument->kind == ARG_LIST || (pointer && (int)arguments[i + 1] >= 0);
    case ARG_SOURCE:
        header->bulk = volume(((const struct bulk *)pointer)->rows.shape);
        return true;
    case ARG_WAIT:
        header->answered = arguments[i];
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
    struct request header = {.call = id, .answered = !(call->how & ONE_WAY)};
    char *start = cursor_skip(body, sizeof header);
    for (int i = 0; i < call->count; i++)
        if (!encode_argument(call, arguments, i, &header, body))
            return false;
    header.bytes = (uint32_t)(body->at - start - sizeof header);
    memcpy(start, &header, sizeof header);
    return !body->failed;
}

int write_request(struct lane *lane, enum call_id id, const uint64_t *arguments)
{
    char *room = channel_room(&lane->channel);
    if (!room)
        return link_lose(lane->link, closed);
    struct cursor body = {room, room + sizeof(struct request) + MAX_BODY, false};
    if (!encode(id, arguments, &body))
        return library.invalid;
    lane->channel.pending += (size_t)(body.at - room);
    return 0;
}

// A call that names its streams, events and graphs is ordered only against calls on those. The
// legacy stream waits for every other.
static struct reach reach_of(const struct call *call, const uint64_t *arguments)
{
    struct reach reach = {0};
    bool named = false;
    for (int i = 0; i < call->count; i++) {
        enum handle_kind kind = call->arguments[i].handle_kind;
        if (kind != KIND_STREAM && kind != KIND_EVENT && kind != KIND_EXEC)
            continue;
        named = true;
        if (arguments[i] <= (uintptr_t)CU_STREAM_LEGACY)
            reach.general = true;
        else if (arguments[i] != (uintptr_t)CU_STREAM_PER_THREAD)
            reach.classes |= 1ULL << arguments[i] % OBJECT_CLASSES;
    }
    reach.general |= !named;
    return call->how & ANY_TIME ? (struct reach){0} : reach;
}

static int send_call(struct lane *lane, enum call_id id, const uint64_t *arguments, bool answered)
{
    const struct call *call = &calls[id];
    struct reach reach = reach_of(call, arguments);
    if (!(call->how & ANY_TIME) && !lane_order(lane, reach, answered))
        return library.lost;
    TRY(write_request(lane, id, arguments));
    const struct bulk *source = (void *)argument_or_zero(call, arguments, ARG_SOURCE);
    if (source && !channel_write_rows(&lane->channel, &source->rows))
        return link_lose(lane->link, bulk_failure());
    if (!answered) {
        lane_issued(lane, reach);
        return 0;
    }
    if (lane->unsent)
        lane->unsent = false;
    return channel_flush(&lane->channel) ? 0 : link_lose(lane->link, closed);
}

// A NAME points into `body`.
static bool decode(const struct call *call, const uint64_t *arguments, struct cursor body)
{
    int list = argument_of_kind(call, ARG_LIST);
    uint64_t room = list < 0 ? 0 : room_of(call, arguments, list), listed = 0;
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
            if ((count = cursor_get_number(&body)) > room_of(call, arguments, i))
                return false;
            cursor_get(&body, output, count);
            if (count && !body.failed)
                ((char *)output)[count - 1] = '\0';
            break;
        case ARG_LIST:
            if ((listed = cursor_get_number(&body)) > room)
                return false;
            cursor_get(&body, output, listed * argument->bytes);
            break;
        }
    }
    const unsigned *total = (void *)argument_or_zero(call, arguments, ARG_COUNT);
    return !body.failed && body.at == body.end && (!total || listed == min_u64(*total, room));
}

static bool await_deliveries(struct link *link, uint64_t count)
{
    if (link->deliveries >= count)
        return true;
    pthread_mutex_lock(&link->mutex);
    while (link->deliveries < count && !link->lost)
        pthread_cond_wait(&link->landed, &link->mutex);
    pthread_mutex_unlock(&link->mutex);
    return !link->lost;
}

// Deliveries land in order, so that an old copy never overwrites a newer one to the same place.
static const char *take_delivery(struct lane *lane, const struct reply *reply)
{
    struct link *link = lane->link;
    struct region region;
    if (reply->bytes != sizeof region || !library.locate)
        return garbled;
    if (!channel_read(&lane->channel, &region, sizeof region) ||
        !await_deliveries(link, reply->deliveries - 1))
        return closed;
    if (!library.locate(&region))
        return garbled;
    if (!channel_read_rows(&lane->channel, &region, 0, volume(region.shape)))
        return bulk_failure();
    pthread_mutex_lock(&link->mutex);
    link->deliveries++;
    pthread_cond_broadcast(&link->landed);
    pthread_mutex_unlock(&link->mutex);
    return NULL;
}

// Reads up to the header of the call's result. Gives NULL, or why the link is of no more use.
static const char *await_result(struct lane *lane, const struct bulk *sink, struct reply *reply)
{
    uint64_t filled = 0, room = sink ? volume(sink->rows.shape) : 0;
    for (const char *why;;) {
        if (!channel_read(&lane->channel, reply, sizeof *reply))
            return closed;
        if (reply->kind == REPLY_RESULT) {
            bool sound = reply->bytes <= MAX_BODY && reply->blamed < CALL_TOTAL;
            return sound && (reply->result || filled == room) ? NULL : garbled;
        }
        if (reply->kind == REPLY_DELIVERY) {
            if ((why = take_delivery(lane, reply)))
                return why;
        } else if (reply->kind != REPLY_DATA || !reply->bytes || reply->bytes > room - filled) {
            return garbled;
        } else if (channel_read_rows(&lane->channel, &sink->rows, filled, filled + reply->bytes)) {
            filled += reply->bytes;
        } else {
            return bulk_failure();
        }
    }
}

// With a `question`, a reply of success is kept as its answer.
static int receive_reply(struct lane *lane, enum call_id id, const uint64_t *arguments,
                         const char *question, size_t question_bytes)
{
    const struct call *call = &calls[id];
    struct link *link = lane->link;
    struct reply reply;
    const char *why =
        await_result(lane, (void *)argument_or_zero(call, arguments, ARG_SINK), &reply);
    char *body = why ? NULL : (char *)channel_take(&lane->channel, reply.bytes);
    if (!body || !await_deliveries(link, reply.deliveries))
        return link_lose(link, why ? why : closed);
    if (reply.settled > link->settled && reply.settled == link->expected)
        link->settled = reply.settled;
    if (reply.result && reply.blamed != id)
        log_debug("%s gives error %d, of an earlier %s", call->name, (int)reply.result,
                  calls[reply.blamed].name);
    if (reply.result && !reply.bytes)
        return (int)reply.result;
    const struct answer *kept = question && !reply.result
                                    ? answer_keep(link, question, question_bytes, body, reply.bytes)
                                    : NULL;
    if (kept)
        body = (char *)kept->data + question_bytes;
    else if (argument_of_kind(call, ARG_NAME) >= 0)
        return library.exhausted;
    return decode(call, arguments, (struct cursor){body, body + reply.bytes, false})
               ? (int)reply.result
               : link_lose(link, garbled);
}

static int exchange(enum call_id id, const uint64_t *arguments, const char *question,
                    size_t question_bytes)
{
    const struct call *call = &calls[id];
    struct lane *lane;
    TRY(lane_get(&lane));
    bool answered = !(call->how & ONE_WAY) || argument_or_zero(call, arguments, ARG_WAIT);
    if (call->how & SWITCHES)
        context_switches++;
    pthread_mutex_lock(&lane->writing);
    int result = send_call(lane, id, arguments, answered);
    pthread_mutex_unlock(&lane->writing);
    return result || !answered ? result
                               : receive_reply(lane, id, arguments, question, question_bytes);
}

static int recall(enum call_id id, const uint64_t *arguments)
{
    struct link *link;
    TRY(link_get(&link));
    char question[256];
    struct cursor cursor = {question, question + sizeof question, false};
    if (link->answers_suspended || !encode(id, arguments, &cursor))
        return exchange(id, arguments, NULL, 0);
    size_t bytes = (size_t)(cursor.at - question);
    const struct answer *answer = answer_find(link, question, bytes);
    if (!answer)
        return exchange(id, arguments, question, bytes);
    char *body = (char *)answer->data + bytes;
    decode(&calls[id], arguments, (struct cursor){body, body + answer->bytes, false});
    return 0;
}

int forward(enum call_id id, const uint64_t *arguments)
{
    return calls[id].how & CACHED ? recall(id, arguments) : exchange(id, arguments, NULL, 0);
}
