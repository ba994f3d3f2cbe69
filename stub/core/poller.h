// The stub's one thread. It looks after work that is in flight while the program is elsewhere. A
// process that has a device to itself and no limit never starts it.
#pragma once

#include "kernel_timer.h"

// Does what is due for a meter whose lock the caller holds, and has the thread do the rest in time.
void poller_schedule(struct kernel_timer *timer, uint64_t now);

// Whether the thread is there to seal batches. The first call starts it.
bool poller_ensure_running(void);

// How long to sleep before looking again for work that should be over at `due`.
uint64_t poll_interval(uint64_t due, uint64_t now);

// Whether another device of the tenant has work in flight, and for how long that has been overdue
// when it was last looked at, if that was after `since`.
bool peers_are_busy(const struct share *share, uint64_t since, uint64_t *overdue);

void poller_reset_after_fork(void);
