// The mover's thread, and what it does next. Each step is bounded, and returns how long to sleep.
#include "mover.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

#include "activity.h"
#include "call_gate.h"
#include "chunks.h"
#include "core/backend.h"
#include "core/host_clock.h"
#include "core/thread.h"
#include "image.h"
#include "link.h"
#include "log.h"
#include "swap_in.h"
#include "swap_out.h"
#include "transfer.h"

// The image follows the size of the memory only once that has stayed the same for this long.
enum { SETTLE_NS = 500000000 };
static const uint64_t max_sleep_ns = 3600000000000;

static struct mover {
    atomic_bool is_running, is_exiting, must_report;
    int doorbell;           // an eventfd
    struct mutex step_lock; // held while it may be in the driver
    uint64_t bytes, resized_at;
} mover = {.doorbell = -1};

bool mover_is_running(void)
{
    return mover.is_running;
}

bool mover_is_exiting(void)
{
    return mover.is_exiting;
}

void mover_notify(void)
{
    int saved_errno = errno;
    eventfd_write(mover.doorbell, 1);
    errno = saved_errno;
}

void mover_report(void)
{
    mover.must_report = true;
    mover_notify();
}

// Gives back the host memory of freed chunks, and prepares for a swap-out if one may come.
static uint64_t tend_image(void)
{
    uint64_t now = host_now_ns();
    uint64_t bytes = chunks_bytes();
    if (bytes != mover.bytes)
        mover.resized_at = now;
    mover.bytes = bytes;
    bool has_surplus = image_has_surplus(bytes);
    if (!has_surplus && !swap_out_may_come())
        return UINT64_MAX;
    if (now < mover.resized_at + SETTLE_NS)
        return mover.resized_at + SETTLE_NS - now;
    if (!has_surplus)
        return swap_out_prepare();
    transfer_compact();
    return 0;
}

static uint64_t step(void)
{
    SCOPED_MUTEX(&mover.step_lock);
    activity_update();
    uint64_t sleep_ns = swap_out_step();
    sleep_ns = min_u64(sleep_ns, swap_in_step());
    if (!chunks_any_swapped() && call_gate_state() == GATE_CLOSED) {
        call_gate_set_ajar();
        activity_update();
    }
    if (mover.is_exiting || swap_in_is_wanted())
        return sleep_ns;
    if (swap_out_may_come() && call_gate_state() != GATE_CLOSED)
        sleep_ns = min_u64(sleep_ns, activity_watch());
    return min_u64(sleep_ns, tend_image());
}

static void *mover_main(void *unused)
{
    prctl(PR_SET_NAME, "prorata-swap");
    backend_relax_capture();
    while (true) {
        if (link_connect()) {
            image_announce();
            mover.must_report = true;
        }
        eventfd_read(mover.doorbell, &(eventfd_t){0});
        if (atomic_exchange(&mover.must_report, false))
            link_report();
        link_sleep(mover.doorbell, min_u64(step(), max_sleep_ns));
    }
    return unused;
}

static void wind_down_at_exit(void)
{
    mover.is_exiting = true;
    SCOPED_MUTEX(&mover.step_lock);
}

static CUresult start(void)
{
    if (!driver_function(FN_cuCtxRecordEvent)) {
        LOG_ONCE("a swappable tenant needs a driver for CUDA 12.5 or later; upgrade it, or use "
                 "guaranteed shares");
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    swap_in_start();
    if (mover.doorbell < 0)
        mover.doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    mover.is_running =
        mover.doorbell >= 0 && atexit(wind_down_at_exit) == 0 && start_thread(mover_main);
    if (mover.is_running)
        return CUDA_SUCCESS;
    LOG_ONCE("cannot start the thread that swaps GPU memory; check the limits on threads and open "
             "files");
    return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult swap_cuInit(unsigned flags)
{
    TRY(cuInit(flags));
    SCOPED_MUTEX(&mutexes.init);
    return mover.is_running ? CUDA_SUCCESS : start();
}

static void reset_after_fork(void)
{
    close_fd(&mover.doorbell);
    mover = (struct mover){.doorbell = -1};
}

__attribute__((constructor)) static void register_fork_handler(void)
{
    on_fork_in_child(reset_after_fork);
}
