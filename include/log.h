// Messages to standard error from a library that is loaded into another application.
#pragma once

#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <time.h>
#include <unistd.h>

static inline void write_message(const char *format, va_list arguments)
{
    int saved_errno = errno;
    char line[512];
    vsnprintf(line, sizeof line, format, arguments);
    dprintf(STDERR_FILENO, "prorata: %s\n", line);
    errno = saved_errno;
}

// Writes "prorata: ...\n" to standard error.
__attribute__((format(printf, 1, 2))) static inline void log_line(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    write_message(format, arguments);
    va_end(arguments);
}

// The progress of a message that is written once. It starts as zero.
typedef _Atomic enum { ONCE_UNWRITTEN, ONCE_WRITING, ONCE_WRITTEN } once_state;

// Waits for another thread to finish writing. The wait is bounded, because standard error may be
// blocked, and in a forked child that thread no longer exists.
static inline void wait_until_written(const once_state *state)
{
    enum { POLL_NS = 1000000, MAX_POLLS = 2000 };
    int saved_errno = errno;
    for (int polls = 0; *state != ONCE_WRITTEN && polls < MAX_POLLS; polls++)
        nanosleep(&(struct timespec){.tv_nsec = POLL_NS}, NULL);
    errno = saved_errno;
}

// Writes "prorata: ...\n" to standard error, unless that has been done before. No caller returns
// before the line is written: it is about to report an error, at which the application may exit.
__attribute__((format(printf, 2, 3))) static inline void log_once(once_state *state,
                                                                  const char *format, ...)
{
    __typeof__(+*state) expected = ONCE_UNWRITTEN;
    if (atomic_compare_exchange_strong(state, &expected, ONCE_WRITING)) {
        va_list arguments;
        va_start(arguments, format);
        write_message(format, arguments);
        va_end(arguments);
    } else {
        wait_until_written(state);
    }
    *state = ONCE_WRITTEN;
}

// Writes a message the first time that a process reaches this call site.
#define LOG_ONCE(...)                                                                              \
    do {                                                                                           \
        static once_state logged_;                                                                 \
        log_once(&logged_, __VA_ARGS__);                                                           \
    } while (0)

static inline bool debug_enabled(void)
{
    static const char *const off[] = {"", "0", "false", "off"};
    const char *value = getenv("TF_ENABLE_LOG");
    for (size_t i = 0; value && i < sizeof off / sizeof *off; i++)
        if (strcasecmp(value, off[i]) == 0)
            return false;
    return value;
}

// Writes a message on every call, but only if TF_ENABLE_LOG turns debug logging on.
__attribute__((format(printf, 1, 2))) static inline void log_debug(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (debug_enabled())
        write_message(format, arguments);
    va_end(arguments);
}
