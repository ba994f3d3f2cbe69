// Small tools that the stub's files share.
#pragma once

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

static inline struct timespec timespec_of(uint64_t ns)
{
    return (struct timespec){(time_t)(ns / 1000000000), (long)(ns % 1000000000)};
}

static inline void close_fd(int *fd)
{
    if (*fd >= 0)
        close(*fd);
}

#define SCOPED_FD __attribute__((cleanup(close_fd))) int
