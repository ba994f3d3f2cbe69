#include "util.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

void say_once(atomic_bool *said, const char *format, ...)
{
    if (atomic_exchange(said, true))
        return;
    int saved_errno = errno;
    char line[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    dprintf(STDERR_FILENO, "prorata: %s\n", line);
    errno = saved_errno;
}
