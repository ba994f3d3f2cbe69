// Small tools that the stub's files share.
#pragma once

#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <unistd.h>

// Writes "prorata: ...\n" to standard error, unless `said` shows that it has been written before.
__attribute__((format(printf, 2, 3))) void say_once(atomic_bool *said, const char *format, ...);

// Says a line the first time that a process comes to this place.
#define SAY_ONCE(...)                                                                              \
    do {                                                                                           \
        static atomic_bool said_;                                                                  \
        say_once(&said_, __VA_ARGS__);                                                             \
    } while (0)

static inline uint64_t min_u64(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

// a - b, or zero where that would be negative.
static inline uint64_t excess(uint64_t a, uint64_t b)
{
    return a > b ? a - b : 0;
}

static inline void close_fd(int *fd)
{
    if (*fd >= 0)
        close(*fd);
}

#define SCOPED_FD __attribute__((cleanup(close_fd))) int

// A lock between one process's threads, for sections of a few dozen instructions. Unlike a mutex
// it makes no system call when briefly contended. No lock is ever shared between processes.
typedef atomic_bool spinlock;

static inline spinlock *spin_lock(spinlock *lock)
{
    while (atomic_exchange_explicit(lock, true, memory_order_acquire))
        for (unsigned spins = 1; atomic_load_explicit(lock, memory_order_relaxed); spins++)
            if (spins % 16384 == 0)
                sched_yield(); // the holder has lost its CPU
    return lock;
}

static inline void spin_unlock(spinlock **lock)
{
    atomic_store_explicit(*lock, false, memory_order_release);
}

// Holds a spinlock until the end of the enclosing block.
#define HOLD(lock) __attribute__((cleanup(spin_unlock), unused)) spinlock *held_ = spin_lock(lock)
