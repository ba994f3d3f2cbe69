// Small tools that the stub's files share.
#pragma once

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>
#include <unistd.h>

// Writes "prorata: ...\n" to standard error, unless `said` shows that it has been written before.
__attribute__((format(printf, 2, 3))) void say_once(atomic_bool *said, const char *format, ...);

// Says a line the first time that a process comes to this place.
#define SAY_ONCE(...)                                                                              \
    do {                                                                                           \
        static atomic_bool said_;                                                                  \
        say_once(&said_, __VA_ARGS__);                                                             \
    } while (0)

// Writes such a line each time, but only if TF_ENABLE_LOG asks for it.
__attribute__((format(printf, 1, 2))) void log_line(const char *format, ...);

static inline double mebibytes(uint64_t bytes)
{
    return (double)bytes / (1 << 20);
}

// A size too large for 64 bits stays too large for any share.
static inline uint64_t times(uint64_t a, uint64_t b)
{
    return __builtin_mul_overflow(a, b, &a) ? UINT64_MAX : a;
}

static inline uint64_t plus(uint64_t a, uint64_t b)
{
    return __builtin_add_overflow(a, b, &a) ? UINT64_MAX : a;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline uint64_t min_u64(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

// a - b, or zero where that would be negative.
static inline uint64_t excess(uint64_t a, uint64_t b)
{
    return a > b ? a - b : 0;
}

static inline uint64_t now_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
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

// The mutexes of the slow paths, which may be held across calls to the driver. They are recursive,
// and a thread takes them in this order.
extern struct mutexes {
    pthread_mutex_t init, contexts;
    // Reservoirs and overhead share one, or a pool's growth could be measured as overhead.
    pthread_mutex_t books;
} mutexes;

// Unlocks them all in a forked child.
void mutexes_forget(void);

static inline void unlock_mutex(pthread_mutex_t **mutex)
{
    pthread_mutex_unlock(*mutex);
}

// Holds one of them until the end of the enclosing block.
#define LOCK(name)                                                                                 \
    __attribute__((cleanup(unlock_mutex))) pthread_mutex_t *locked_ = &mutexes.name;               \
    pthread_mutex_lock(locked_)
