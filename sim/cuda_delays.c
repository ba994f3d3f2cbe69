// The time that calls take on the host, with strict memory.
#include "cuda_sim.h"

// A sleep overshoots by the timer's slack, which is about as long as a short call.
enum { MIN_SLEEP_NS = 500000 };

uint64_t delay_begin(uint64_t duration)
{
    return is_strict() ? now_ns() + duration : 0;
}

void delay_end(const uint64_t *deadline)
{
    if (!*deadline)
        return;
    for (uint64_t now = now_ns(); now < *deadline; now = now_ns())
        if (*deadline - now >= MIN_SLEEP_NS)
            sleep_ns(*deadline - now);
}
