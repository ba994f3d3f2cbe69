// Hooks the C library's exec and spawn functions to repair the child's environment; see
// child_environment.h. They may run after vfork, so they allocate only on the stack.
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "child_environment.h"
#include "exec_hooks.h"
#include "next_symbol.h"

#define DECLARE_NEXT(symbol) static __typeof__(symbol) *next_##symbol;
EXEC_HOOKS(DECLARE_NEXT)

__attribute__((constructor)) static void find_next(void)
{
    if (next_execve)
        return;
#define FIND_NEXT(symbol) next_##symbol = next_function(#symbol);
    EXEC_HOOKS(FIND_NEXT)
}

static size_t repaired_entry_count(char *const *environment)
{
    find_next(); // another library's constructor may have run before ours
    return repaired_size(environment);
}

// The body of a hook whose last argument is the child's environment.
#define CALL_WITH_REPAIRED_ENVIRONMENT(environment, symbol, ...)                                   \
    size_t count = repaired_entry_count(environment);                                              \
    if (!count)                                                                                    \
        return next_##symbol(__VA_ARGS__, environment);                                            \
    char *copy[count], preload[PRELOAD_SIZE];                                                      \
    repair_environment(environment, copy, preload);                                                \
    return next_##symbol(__VA_ARGS__, copy)

#define EXPORTED __attribute__((visibility("default")))

EXPORTED int execve(const char *path, char *const arguments[], char *const environment[])
{
    CALL_WITH_REPAIRED_ENVIRONMENT(environment, execve, path, arguments);
}

EXPORTED int execvpe(const char *file, char *const arguments[], char *const environment[])
{
    CALL_WITH_REPAIRED_ENVIRONMENT(environment, execvpe, file, arguments);
}

EXPORTED int execv(const char *path, char *const arguments[])
{
    return repaired_entry_count(environ) ? execve(path, arguments, environ)
                                         : next_execv(path, arguments);
}

EXPORTED int execvp(const char *file, char *const arguments[])
{
    return repaired_entry_count(environ) ? execvpe(file, arguments, environ)
                                         : next_execvp(file, arguments);
}

EXPORTED int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                         const posix_spawnattr_t *attributes, char *const arguments[],
                         char *const environment[])
{
    CALL_WITH_REPAIRED_ENVIRONMENT(environment, posix_spawn, pid, path, actions, attributes,
                                   arguments);
}

EXPORTED int posix_spawnp(pid_t *pid, const char *file, const posix_spawn_file_actions_t *actions,
                          const posix_spawnattr_t *attributes, char *const arguments[],
                          char *const environment[])
{
    CALL_WITH_REPAIRED_ENVIRONMENT(environment, posix_spawnp, pid, file, actions, attributes,
                                   arguments);
}

EXPORTED int fexecve(int fd, char *const arguments[], char *const environment[])
{
    CALL_WITH_REPAIRED_ENVIRONMENT(environment, fexecve, fd, arguments);
}

// The body of a variadic hook. It collects the arguments in an array, and leaves `rest` just past
// their terminating NULL.
#define CALL_WITH_ARGUMENT_ARRAY(call)                                                             \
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
    CALL_WITH_ARGUMENT_ARRAY(execv(path, arguments));
}

EXPORTED int execlp(const char *file, const char *first, ...)
{
    CALL_WITH_ARGUMENT_ARRAY(execvp(file, arguments));
}

EXPORTED int execle(const char *path, const char *first, ...)
{
    CALL_WITH_ARGUMENT_ARRAY(execve(path, arguments, va_arg(rest, char **)));
}

static void write_export(FILE *script, const char *entry)
{
    fputs("export '", script);
    for (; *entry; entry++) {
        if (*entry == '\'')
            fputs("'\\''", script);
        else
            fputc(*entry, script);
    }
    fputs("'; ", script);
}

// system and popen start their shell through an internal call that cannot be hooked, so the command
// is prefixed with exports. Returns a command that the caller must free, or NULL if the original
// needs no change.
static char *repairing_command(const char *command)
{
    size_t count = repaired_entry_count(environ);
    size_t length;
    char *text;
    FILE *script = count && command ? open_memstream(&text, &length) : NULL;
    if (!script)
        return NULL;
    char *copy[count];
    char preload[PRELOAD_SIZE];
    for (char **added = repair_environment(environ, copy, preload); *added; added++)
        write_export(script, *added);
    fputs(command, script);
    fclose(script);
    return text;
}

EXPORTED int system(const char *command)
{
    char *repairing = repairing_command(command);
    int status = next_system(repairing ? repairing : command);
    free(repairing);
    return status;
}

EXPORTED FILE *popen(const char *command, const char *mode)
{
    char *repairing = repairing_command(command);
    FILE *stream = next_popen(repairing ? repairing : command, mode);
    free(repairing);
    return stream;
}
