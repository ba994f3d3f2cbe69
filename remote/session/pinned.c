// Mirrors of the client's pinned memory, which let a copy return without waiting for its stream.
// Before a copy from a block, its data is staged in the mirror. After a copy to a block, a delivery
// is pending; once the copy has finished, the data travels with the next reply that DELIVERS.
#include "session.h"

// The driver pins whole pages, which two blocks must not share.
enum { MIN_MIRROR_BYTES = 64 << 10, MAX_EXPECTED = 1 << 16, SETTLE_PAUSE_NS = 50000 };

struct pending_delivery {
    struct region region; // in the client's terms: a handle and an offset
    void *block;
    CUevent event; // recorded after the copy; NULL if that has already finished
    uint64_t number;
    struct pending_delivery *next;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct pending_delivery *first, **last = &first;
static uint64_t outstanding, added, requested, deliveries;

int serve_pin(handle *id, size_t bytes)
{
    CHECK_ARGUMENT(bytes);
    SCOPED_REF void *block = refcounted_new(max_u64(bytes, MIN_MIRROR_BYTES));
    CHECK_OR_FAIL(block, OUT_OF_MEMORY);
    TRY(DRIVER_CALL(cuMemHostRegister_v2, block, refcounted_size(block),
                    CU_MEMHOSTREGISTER_PORTABLE));
    *id = handle_new(KIND_PINNED, block, block);
    if (*id)
        return CUDA_SUCCESS;
    DRIVER_CALL(cuMemHostUnregister, block);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

int serve_unpin(handle id)
{
    SCOPED_OBJECT(pinned, id, KIND_PINNED);
    settle(id);
    TRY(DRIVER_CALL(cuMemHostUnregister, pinned.driver_handle));
    handle_destroy(id);
    return CUDA_SUCCESS;
}

int pinned_resolve(struct region *region, void **block)
{
    SCOPED_OBJECT(pinned, region->place.pinned, KIND_PINNED);
    CHECK_ARGUMENT(volume(region->shape) && region_fits(region, refcounted_size(pinned.data)));
    *block = refcounted_retain(pinned.data);
    region->place.address += (uintptr_t)*block;
    return CUDA_SUCCESS;
}

int serve_stage(void *stream, const struct region *region, struct bulk *source)
{
    struct region here = *region;
    SCOPED_REF void *block = NULL;
    TRY(pinned_resolve(&here, &block));
    CHECK_ARGUMENT(source->left == volume(here.shape));
    source->broken = !channel_read_rows(source->channel, &here, 0, source->left);
    source->left = 0;
    uint64_t capture = capture_of(stream);
    return capture ? capture_transfer(capture, region, false) : CUDA_SUCCESS;
}

// Records an event after a copy. That fails if the stream is not in the current context, and then
// this synchronizes instead.
static int record_completion(CUstream stream, CUevent *event)
{
    SCOPED_RELAXED_CAPTURE;
    if (DRIVER_CALL(cuEventCreate, event, CU_EVENT_DISABLE_TIMING) == CUDA_SUCCESS) {
        if (DRIVER_CALL(cuEventRecord, *event, stream) == CUDA_SUCCESS)
            return CUDA_SUCCESS;
        DRIVER_CALL(cuEventDestroy_v2, *event);
    }
    *event = NULL;
    return DRIVER_CALL(cuStreamSynchronize, stream);
}

static bool has_capacity(void)
{
    SCOPED_MUTEX(&mutex);
    return outstanding < MAX_EXPECTED;
}

int serve_expect(void *stream, const struct region *region)
{
    if (this_conn->last_failed) // the copy failed, so the client's bytes must not change
        return CUDA_SUCCESS;
    SCOPED_REF void *block = NULL;
    TRY(pinned_resolve(&(struct region){region->place, region->shape}, &block));
    uint64_t capture = capture_of(stream);
    if (capture)
        return capture_transfer(capture, region, true);
    SCOPED_REF struct pending_delivery *copy = has_capacity() ? refcounted_new(sizeof *copy) : NULL;
    CHECK_OR_FAIL(copy, OUT_OF_MEMORY);
    *copy = (struct pending_delivery){.region = *region, .block = block};
    refcounted_own(copy, block);
    TRY(record_completion(stream, &copy->event));
    SCOPED_MUTEX(&mutex);
    copy->number = ++added;
    outstanding++;
    *last = refcounted_retain(copy);
    last = &copy->next;
    return CUDA_SUCCESS;
}

void count_expectation(void)
{
    SCOPED_MUTEX(&mutex);
    requested++;
}

// Takes the finished copies off the list, and numbers them as deliveries. After a device fault,
// which the call itself reports, all count as finished.
static struct pending_delivery *claim_finished(struct reply *reply)
{
    struct pending_delivery *claimed = NULL;
    struct pending_delivery **end = &claimed;
    SCOPED_MUTEX(&mutex);
    if (first) {
        SCOPED_RELAXED_CAPTURE;
        for (last = &first; *last;) {
            struct pending_delivery *copy = *last;
            if (copy->event && DRIVER_CALL(cuEventQuery, copy->event) == CUDA_ERROR_NOT_READY) {
                last = &copy->next;
                continue;
            }
            if (copy->event)
                DRIVER_CALL(cuEventDestroy_v2, copy->event);
            *last = copy->next;
            copy->next = NULL;
            copy->number = ++deliveries;
            outstanding--;
            *end = copy;
            end = &copy->next;
        }
    }
    reply->deliveries = deliveries;
    reply->settled = first ? 0 : requested;
    return claimed;
}

// Write errors are ignored here, since sending the reply itself then fails too.
void deliver(struct reply *reply)
{
    struct channel *channel = &this_conn->channel;
    for (struct pending_delivery *copy = claim_finished(reply), *next; copy; copy = next) {
        struct reply header = {
            .bytes = sizeof copy->region, .kind = REPLY_DELIVERY, .deliveries = copy->number};
        channel_write(channel, &header, sizeof header);
        channel_write(channel, &copy->region, sizeof copy->region);
        copy->region.place.address += (uintptr_t)copy->block;
        channel_write_rows(channel, &copy->region);
        next = copy->next;
        refcounted_release(copy);
    }
}

static bool has_pending(handle pinned, uint64_t *newest)
{
    SCOPED_MUTEX(&mutex);
    *newest = min_u64(*newest, added);
    for (struct pending_delivery *copy = first; copy && copy->number <= *newest; copy = copy->next)
        if (!pinned || copy->region.place.pinned == pinned)
            return true;
    return false;
}

// This polls, because another thread may deliver a copy and destroy its event at any moment.
void settle(handle pinned)
{
    for (uint64_t newest = UINT64_MAX; has_pending(pinned, &newest);) {
        deliver(&(struct reply){0});
        channel_flush(&this_conn->channel);
        if (has_pending(pinned, &newest))
            nanosleep(&(struct timespec){0, SETTLE_PAUSE_NS}, NULL);
    }
}

int serve_settle(handle id)
{
    if (id) {
        SCOPED_OBJECT(pinned, id, KIND_PINNED);
    }
    settle(id);
    return CUDA_SUCCESS;
}
