// The stub's side of taking turns. The hypervisor says in the limits file whose turn it is, and
// each process tells it over the grant's socket what it is doing.
#pragma once

#include "meter.h"

// A process that has work says so at least this often.
enum { REPORT_NS = 50000000 };

// What the hypervisor asks of this process on one device.
struct order {
    enum turn_mode mode;
    uint64_t window; // the most work that a stream may have in flight, in a turn
};

// With no hypervisor, or one that has stopped answering, there are no turns.
struct order arbiter_order(const struct share *share, uint64_t now);

// Learns from the arrival of a launch how long the program pauses. The caller holds the meter's
// lock.
void arbiter_note_launch(struct meter *meter);

// Tells the hypervisor what it needs to know of a meter, if anything, and returns when there may
// next be something to tell. The caller holds the meter's lock.
uint64_t arbiter_report(struct meter *meter, uint64_t now);

// Sleeps for a time, or until the hypervisor changes something. `changes` is the count in the
// share's first grant, as it was before the caller looked at anything else.
void arbiter_await(const struct share *share, uint32_t changes, uint64_t duration);

// Hangs up in a forked child, or the hypervisor would not notice the parent's end.
void arbiter_forget(struct grant *grant);
