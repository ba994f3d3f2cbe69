// Messages to standard error from a library that is loaded into another program.
#pragma once

#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

static inline void say(const char *format, va_list arguments)
{
    int saved_errno = errno;
    char line[512];
    vsnprintf(line, sizeof line, format, arguments);
    dprintf(STDERR_FILENO, "prorata: %s\n", line);
    errno = saved_errno;
}

// Writes "prorata: ...\n" to standard error, unless `said` shows that it has been written before.
__attribute__((format(printf, 2, 3))) static inline void say_once(atomic_bool *said,
                                                                  const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (!atomic_exchange(said, true))
        say(format, arguments);
    va_end(arguments);
}

// Says a line the first time that a process comes to this place.
#define SAY_ONCE(...)                                                                              \
    do {                                                                                           \
        static atomic_bool said_;                                                                  \
        say_once(&said_, __VA_ARGS__);                                                             \
    } while (0)

static inline bool logging(void)
{
    static const char *const off[] = {"", "0", "false", "off"};
    const char *value = getenv("TF_ENABLE_LOG");
    for (size_t i = 0; value && i < sizeof off / sizeof *off; i++)
        if (strcasecmp(value, off[i]) == 0)
            return false;
    return value;
}

// Writes such a line each time, but only if TF_ENABLE_LOG asks for it.
__attribute__((format(printf, 1, 2))) static inline void log_line(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (logging())
        say(format, arguments);
    va_end(arguments);
}
