// Each thread has a connection of its own, so that none waits behind another. One-way calls gather
// in its buffer until a call needs an answer, the buffer fills, or the sender comes round.
#include <stdlib.h>

#include "client.h"
#include "log.h"

enum { TICK_NS = 100000, IDLE_TICKS = 20 };

static _Thread_local struct lane *own;
static pthread_key_t exit_key;

// The lane stays open, for the next thread that starts.
static void give_up(void *lane)
{
    if (lane != own)
        return;
    ask_restart();
    own = NULL;
    context_switches++;
    ((struct lane *)lane)->taken = false;
}

void lanes_prepare(void)
{
    pthread_key_create(&exit_key, give_up);
}

void lanes_forget(void)
{
    own = NULL;
    context_switches++;
}

static int open_lane(struct link *link)
{
    unsigned index = link->lane_count;
    while (index < MAX_LANES && !atomic_compare_exchange_weak(&link->lane_count, &index, index + 1))
        continue;
    if (index == MAX_LANES) {
        LOG_ONCE("at most %d threads at a time can use a remote GPU", MAX_LANES);
        return library.exhausted;
    }
    struct lane *lane = calloc(1, sizeof *lane);
    int result = lane ? dial(&link->endpoint, ROLE_LANE, index, &lane->channel) : library.exhausted;
    if (result) {
        free(lane);
        return result;
    }
    lane->link = link;
    lane->index = index;
    lane->taken = true;
    lane->writing = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    link->lanes[index] = own = lane;
    return 0;
}

int lane_get(struct lane **lane)
{
    if (!own) {
        struct link *link;
        TRY(link_get(&link));
        for (unsigned i = 0; !own && i < link->lane_count; i++)
            if (link->lanes[i] && !atomic_exchange(&link->lanes[i]->taken, true))
                own = link->lanes[i];
        TRY(own ? 0 : open_lane(link));
        pthread_setspecific(exit_key, own);
    }
    return (*lane = own)->link->lost ? library.lost : 0;
}

// Does nothing that would wait: the sender comes back to whatever is left.
static void try_to_send(struct lane *lane)
{
    if (!lane->unsent || pthread_mutex_trylock(&lane->writing) != 0)
        return;
    if (!channel_offer(&lane->channel))
        link_lose(lane->link, "the connection was closed");
    lane->unsent = lane->channel.pending > 0;
    pthread_mutex_unlock(&lane->writing);
}

static uint64_t last_within(const struct lane *lane, struct reach reach)
{
    uint64_t last = reach.general ? lane->issued : lane->last_general;
    for (uint64_t left = reach.classes; left; left &= left - 1)
        last = max_u64(last, lane->last_on[__builtin_ctzll(left)]);
    return last;
}

static void publish(_Atomic uint64_t *count, uint64_t value)
{
    atomic_store_explicit(count, value, memory_order_release);
}

bool lane_order(struct lane *lane, struct reach reach, bool urgent)
{
    struct link *link = lane->link;
    for (unsigned i = 0; i < link->lane_count; i++) {
        struct lane *other = link->lanes[i];
        uint64_t last = other && other != lane ? last_within(other, reach) : 0;
        if (last <= lane->awaited[i])
            continue;
        if (write_request(lane, CALL_after, (uint64_t[]){i, lane->awaited[i] = last}))
            return false;
        lane_issued(lane, (struct reach){0});
        if (urgent)
            try_to_send(other);
    }
    return true;
}

void lane_issued(struct lane *lane, struct reach reach)
{
    struct link *link = lane->link;
    uint64_t count = lane->issued + 1;
    publish(&lane->issued, count);
    if (reach.general)
        publish(&lane->last_general, count);
    for (uint64_t left = reach.classes; left; left &= left - 1)
        publish(&lane->last_on[__builtin_ctzll(left)], count);
    if (!lane->unsent)
        lane->unsent = true;
    if (link->sender_awake || atomic_exchange(&link->sender_awake, true))
        return;
    // After a pause the card may be idle, so the first call goes at once.
    // If that fails, so does the next use of the connection.
    channel_offer(&lane->channel);
    sem_post(&link->wake_sender);
}

static bool send_batches(struct link *link)
{
    bool any = false;
    for (unsigned i = 0; i < link->lane_count; i++) {
        struct lane *lane = link->lanes[i];
        if (lane && lane->unsent) {
            any = true;
            try_to_send(lane);
        }
    }
    return any;
}

// It stays awake for a while after the last batch, since waking it costs a caller a system call.
void *run_sender(void *argument)
{
    struct link *link = argument;
    while (!link->lost) {
        if (!send_batches(link) || atomic_exchange(&link->sender_awake, true))
            sem_wait(&link->wake_sender);
        for (int idle = 0; idle < IDLE_TICKS && !link->lost;) {
            nanosleep(&(struct timespec){0, TICK_NS}, NULL);
            idle = send_batches(link) ? 0 : idle + 1;
        }
        link->sender_awake = false;
    }
    return NULL;
}
