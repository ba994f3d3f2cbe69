// The stub's only thread. It polls the work in flight while the application makes no calls: it
// seals and collects batches, and sends reports. An uncontended process with no compute limit never
// starts it.
#pragma once

#include "kernel_timer.h"

// Sends any report that is due for a timer, and wakes the thread early if the timer needs it. The
// caller holds the timer's lock.
void poller_schedule(struct kernel_timer *timer, uint64_t now);

// Starts the thread on the first call, and reports whether it is running.
bool poller_ensure_running(void);

// Returns how long to sleep before polling work that should finish at `due`. It backs off as the
// work becomes overdue.
uint64_t poll_interval(uint64_t due, uint64_t now);

// Reports whether the tenant has work in flight on another device. `overdue` is how late that work
// was when last polled, counting only polls after `since`.
bool peers_are_busy(const struct share *share, uint64_t since, uint64_t *overdue);

void poller_reset_after_fork(void);
