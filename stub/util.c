#include "util.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

static void say(const char *format, va_list arguments)
{
    int saved_errno = errno;
    char line[512];
    vsnprintf(line, sizeof line, format, arguments);
    dprintf(STDERR_FILENO, "prorata: %s\n", line);
    errno = saved_errno;
}

void say_once(atomic_bool *said, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (!atomic_exchange(said, true))
        say(format, arguments);
    va_end(arguments);
}

static bool logging(void)
{
    static const char *const off[] = {"", "0", "false", "off"};
    const char *value = getenv("TF_ENABLE_LOG");
    for (size_t i = 0; value && i < sizeof off / sizeof *off; i++)
        if (strcasecmp(value, off[i]) == 0)
            return false;
    return value;
}

void log_line(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (logging())
        say(format, arguments);
    va_end(arguments);
}
