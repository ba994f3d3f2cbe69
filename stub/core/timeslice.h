// The stub's side of taking turns. The hypervisor says in the limits file whose turn it is, and
// each process tells it over the grant's socket what it is doing.
#pragma once

#include "kernel_timer.h"

// A process that has work says so at least this often.
enum { REPORT_NS = 50000000 };

// What the hypervisor asks of this process on one device.
struct timeslice_state {
    enum turn_mode mode;
    uint64_t window; // the most work that a stream may have in flight, in a turn
};

// With no hypervisor, or one that has stopped answering, there are no turns.
struct timeslice_state timeslice_state_of(const struct share *share, uint64_t now);

// Learns from the arrival of a launch how long the program pauses. The caller holds the meter's
// lock.
void timeslice_note_launch(struct kernel_timer *timer);

// Tells the hypervisor what it needs to know of a meter, if anything, and returns when there may
// next be something to tell. The caller holds the meter's lock.
uint64_t timeslice_report(struct kernel_timer *timer, uint64_t now);

// Sleeps for a time, or until the hypervisor changes something. `changes` is the count in the
// share's first grant, as it was before the caller looked at anything else.
void timeslice_sleep(const struct share *share, uint32_t changes, uint64_t duration);

// Hangs up in a forked child, or the hypervisor would not notice the parent's end.
void timeslice_reset_after_fork(struct grant *grant);
