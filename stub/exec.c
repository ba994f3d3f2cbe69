// Launch scripts set LD_PRELOAD to an allocator with no thought for what was there, so the stub
// puts itself back. A child with no LD_PRELOAD at all is taken to mean it; it is left to the
// enforcer, on the tenant's own devices, which the tenant's ordinals would not name without the
// stub.
//
// The exec functions may run after vfork, so they allocate on the stack only.
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "environment.h"
#include "hooks.h"
#include "next.h"
#include "tenant.h"

#define PRELOAD "LD_PRELOAD="

enum { MOST_ENTRIES = 4096, LONGEST_PRELOAD = 8192 };

static const char *stub_path;

#define DECLARE_NEXT(symbol) static __typeof__(symbol) *next_##symbol;
EXEC_HOOKS(DECLARE_NEXT)

__attribute__((constructor)) static void find_next(void)
{
    if (stub_path)
        return;
#define FIND_NEXT(symbol) next_##symbol = next_function(#symbol);
    EXEC_HOOKS(FIND_NEXT)
    stub_path = own_path();
}

// Returns how many entries a mended copy of an environment has, or zero if it needs no mending.
static size_t size_to_mend(char *const *environment)
{
    find_next(); // another library's constructor may have come before ours
    char **preload = find_entry(environment, PRELOAD);
    // Where the stub is mounted among the grants, /etc/ld.so.preload loads it.
    if (!stub_path || strstr(stub_path, MOUNT_FOLDER "/") == stub_path ||
        !find_entry(environment, OWN_DEVICES) || (preload && strstr(*preload, stub_path)))
        return 0;
    size_t count = 0;
    while (environment[count++])
        continue;
    return count <= MOST_ENTRIES ? count : 0;
}

// Replaces one entry with `text`, which is left empty if there is none to replace.
static void mend(char **environment, char *text)
{
    *text = '\0';
    char **preload = find_entry(environment, PRELOAD), **visible = find_entry(environment, VISIBLE);
    const char *theirs = preload ? *preload + strlen(PRELOAD) : "";
    if (*theirs && strlen(*preload) + strlen(stub_path) + 2 <= LONGEST_PRELOAD) {
        // Theirs goes first, as a sanitizer's runtime insists on.
        stpcpy(stpcpy(stpcpy(text, *preload), ":"), stub_path);
        *preload = text;
    } else if (visible) {
        translate_selection(text, *find_entry(environment, OWN_DEVICES) + strlen(OWN_DEVICES),
                            *visible + strlen(VISIBLE));
        *visible = text;
    }
}

_Static_assert((int)LONGEST_PRELOAD >= (int)VISIBLE_SIZE, "one buffer serves for either entry");

// The body of a hook whose last argument is the child's environment.
#define WITH_MENDED(environment, symbol, ...)                                                      \
    size_t count = size_to_mend(environment);                                                      \
    if (!count)                                                                                    \
        return next_##symbol(__VA_ARGS__, environment);                                            \
    char *copy[count], text[LONGEST_PRELOAD];                                                      \
    mend(memcpy(copy, environment, sizeof copy), text);                                            \
    return next_##symbol(__VA_ARGS__, copy)

#define EXPORTED __attribute__((visibility("default")))

EXPORTED int execve(const char *path, char *const arguments[], char *const environment[])
{
    WITH_MENDED(environment, execve, path, arguments);
}

EXPORTED int execvpe(const char *file, char *const arguments[], char *const environment[])
{
    WITH_MENDED(environment, execvpe, file, arguments);
}

EXPORTED int execv(const char *path, char *const arguments[])
{
    return size_to_mend(environ) ? execve(path, arguments, environ) : next_execv(path, arguments);
}

EXPORTED int execvp(const char *file, char *const arguments[])
{
    return size_to_mend(environ) ? execvpe(file, arguments, environ) : next_execvp(file, arguments);
}

EXPORTED int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                         const posix_spawnattr_t *attributes, char *const arguments[],
                         char *const environment[])
{
    WITH_MENDED(environment, posix_spawn, pid, path, actions, attributes, arguments);
}

EXPORTED int posix_spawnp(pid_t *pid, const char *file, const posix_spawn_file_actions_t *actions,
                          const posix_spawnattr_t *attributes, char *const arguments[],
                          char *const environment[])
{
    WITH_MENDED(environment, posix_spawnp, pid, file, actions, attributes, arguments);
}

EXPORTED int fexecve(int fd, char *const arguments[], char *const environment[])
{
    WITH_MENDED(environment, fexecve, fd, arguments);
}

// The body of a hook that takes its arguments in a list, which `rest` is left at the end of.
#define WITH_LISTED(call)                                                                          \
    va_list rest;                                                                                  \
    size_t count = 1;                                                                              \
    va_start(rest, first);                                                                         \
    while (va_arg(rest, char *))                                                                   \
        count++;                                                                                   \
    va_end(rest);                                                                                  \
    char *arguments[count + 1];                                                                    \
    va_start(rest, first);                                                                         \
    for (size_t i = 0; i <= count; i++)                                                            \
        arguments[i] = i ? va_arg(rest, char *) : (char *)first;                                   \
    int result = call;                                                                             \
    va_end(rest);                                                                                  \
    return result

EXPORTED int execl(const char *path, const char *first, ...)
{
    WITH_LISTED(execv(path, arguments));
}

EXPORTED int execlp(const char *file, const char *first, ...)
{
    WITH_LISTED(execvp(file, arguments));
}

EXPORTED int execle(const char *path, const char *first, ...)
{
    WITH_LISTED(execve(path, arguments, va_arg(rest, char **)));
}

// system and popen start their shell with no call that can be hooked, so the shell is told to mend
// its own environment. Returns a command to free, or NULL if the caller's will do.
static char *mended_command(const char *command)
{
    size_t count = size_to_mend(environ);
    if (!count || !command)
        return NULL;
    char *copy[count], text[LONGEST_PRELOAD], *mended;
    mend(memcpy(copy, environ, sizeof copy), text);
    return *text && !strchr(text, '\'') && asprintf(&mended, "export '%s'; %s", text, command) >= 0
               ? mended
               : NULL;
}

EXPORTED int system(const char *command)
{
    char *mended = mended_command(command);
    int status = next_system(mended ? mended : command);
    free(mended);
    return status;
}

EXPORTED FILE *popen(const char *command, const char *mode)
{
    char *mended = mended_command(command);
    FILE *stream = next_popen(mended ? mended : command, mode);
    free(mended);
    return stream;
}
