// Arithmetic, clock and cleanup helpers that all of the C shares.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>
#include <unistd.h>

static inline double mebibytes(uint64_t bytes)
{
    return (double)bytes / (1 << 20);
}

// Saturating multiplication and addition. A size that overflows stays too large for any limit.
static inline uint64_t sat_mul(uint64_t a, uint64_t b)
{
    return __builtin_mul_overflow(a, b, &a) ? UINT64_MAX : a;
}

static inline uint64_t sat_add(uint64_t a, uint64_t b)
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

// Saturating subtraction: a - b, or zero where that would be negative.
static inline uint64_t sat_sub(uint64_t a, uint64_t b)
{
    return a > b ? a - b : 0;
}

// Reads CLOCK_MONOTONIC.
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

// Declares a file descriptor that is closed at the end of the enclosing block.
#define SCOPED_FD __attribute__((cleanup(close_fd))) int
