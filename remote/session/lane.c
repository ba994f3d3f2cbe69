// A thread for each of the client's, and the order between them.
#include "session.h"

struct lane lanes[MAX_LANES];
_Thread_local struct lane *this_lane;

// Guards the waiting, and each lane's unclaimed failure.
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t advanced = PTHREAD_COND_INITIALIZER;

static void start_thread(struct lane *lane);

// A client closes a lane only by ending. The driver frees what a process leaves.
static void *run_lane(void *lane)
{
    this_lane = lane;
    this_lane->restarting = false;
    for (enum ending ending; !this_lane->restarting;)
        if (!serve_request(lane, &ending))
            _exit((int)ending);
    start_thread(lane);
    return NULL;
}

static void start_thread(struct lane *lane)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, run_lane, lane) != 0)
        _exit(ENDING_NO_THREAD);
    pthread_detach(thread);
}

bool lane_open(unsigned index, int fd)
{
    if (index >= MAX_LANES || lanes[index].channel.fd)
        return false;
    lanes[index].channel.fd = fd;
    start_thread(&lanes[index]);
    return true;
}

// The lane has passed to another of the client's threads, which must start with no context, and
// with a default stream and a capture mode of its own.
int serve_restart(void)
{
    this_lane->restarting = true;
    this_lane->owed.result = CUDA_SUCCESS;
    return CUDA_SUCCESS;
}

static void owe(struct lane *lane, struct failure failure)
{
    if (!lane->owed.result)
        lane->owed = failure;
    if (!lane->unclaimed.result) {
        lane->unclaimed = failure;
        lane->unclaimed_at = lane->done + 1;
    }
}

void lane_advance(struct lane *lane, enum call_id call, int result)
{
    if (result) {
        LOCK(&mutex);
        owe(lane, (struct failure){result, call});
    }
    lane->done++;
    if (lane->waiters) {
        LOCK(&mutex);
        pthread_cond_broadcast(&advanced);
    }
}

struct failure lane_take_failure(struct lane *lane)
{
    struct failure failure = lane->owed;
    if (failure.result) {
        LOCK(&mutex);
        lane->owed.result = lane->unclaimed.result = CUDA_SUCCESS;
    }
    return failure;
}

// Waits until another lane has done so many one-way calls.
int serve_after(uint64_t index, uint64_t count)
{
    REQUIRE(index < MAX_LANES && &lanes[index] != this_lane);
    struct lane *other = &lanes[index];
    LOCK(&mutex);
    other->waiters++;
    while (other->done < count)
        pthread_cond_wait(&advanced, &mutex);
    other->waiters--;
    if (other->unclaimed.result && other->unclaimed_at <= count) {
        owe(this_lane, other->unclaimed);
        other->unclaimed.result = CUDA_SUCCESS;
    }
    return CUDA_SUCCESS;
}
