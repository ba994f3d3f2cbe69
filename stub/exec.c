// Launch scripts set LD_PRELOAD to an allocator with no thought for what was there, so the stub
// puts itself back. A child with no LD_PRELOAD at all is taken to mean it; it is left to the
// enforcer, on the tenant's own devices, which the tenant's ordinals would not name without the
// stub.
//
// All of this may run after vfork, so it allocates on the stack only.
#include <dlfcn.h>
#include <spawn.h>
#include <unistd.h>

#include "driver.h"
#include "environment.h"

#define PRELOAD "LD_PRELOAD="

enum { MOST_ENTRIES = 4096, LONGEST_PRELOAD = 8192 };

static const char *own_path;

#define DECLARE_NEXT(symbol) static __typeof__(symbol) *next_##symbol;
EXEC_HOOKS(DECLARE_NEXT)

__attribute__((constructor)) static void find_next(void)
{
    Dl_info self;
    if (!own_path && dladdr(&own_path, &self)) {
#define FIND_NEXT(symbol) next_##symbol = real_dlsym()(RTLD_NEXT, #symbol);
        EXEC_HOOKS(FIND_NEXT)
        own_path = self.dli_fname;
    }
}

// Returns how many entries a mended copy of an environment has, or zero if it needs no mending.
static size_t size_to_mend(char *const *environment)
{
    find_next(); // another library's constructor may have come before ours
    char **preload = find_entry(environment, PRELOAD);
    if (!own_path || !find_entry(environment, OWN_DEVICES) ||
        (preload && strstr(*preload, own_path)))
        return 0;
    size_t count = 0;
    while (environment[count++])
        continue;
    return count <= MOST_ENTRIES ? count : 0;
}

static void mend(char **environment, char *text)
{
    char **preload = find_entry(environment, PRELOAD), **visible = find_entry(environment, VISIBLE);
    const char *theirs = preload ? *preload + strlen(PRELOAD) : "";
    if (*theirs && strlen(*preload) + strlen(own_path) + 2 <= LONGEST_PRELOAD) {
        // Theirs goes first, as a sanitizer's runtime insists on.
        stpcpy(stpcpy(stpcpy(text, *preload), ":"), own_path);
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
