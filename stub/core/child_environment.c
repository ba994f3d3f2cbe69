// Builds a child's environment with the stub and the grants restored.
#include "child_environment.h"

#include <errno.h>
#include <stdbool.h>
#include <unistd.h>

#include "backend.h"
#include "environment.h"
#include "next_symbol.h"
#include "tenant.h"

#define PRELOAD "LD_PRELOAD="

// The copy is made on the stack.
enum { MAX_ENTRIES = 16384 };

// NULL if children need no repair.
static const char *stub_path;
// The grant variables that this process started with, saved because it may clear its environment.
static char *grant_entries[TENANT_MAX_GRANTS];
static size_t grant_count;

__attribute__((constructor)) static void save_grants(void)
{
    static bool saved;
    if (saved)
        return;
    saved = true;
    char **entry = find_entry(environ, GRANT_PREFIX);
    for (; entry && grant_count < TENANT_MAX_GRANTS; entry = find_entry(entry + 1, GRANT_PREFIX)) {
        grant_entries[grant_count] = strdup(*entry);
        if (grant_entries[grant_count])
            grant_count++;
    }
    // In a container the stub is mounted with the grants, and /etc/ld.so.preload loads it
    // regardless of the environment.
    const char *path = own_path();
    if (grant_count && path && !starts_with(path, MOUNT_DIR "/"))
        stub_path = path;
}

// Returns the LD_PRELOAD value that the dynamic loader would use, which is the last of several, or
// NULL.
static const char *preload_list(char *const *environment)
{
    const char *list = NULL;
    for (char **entry = find_entry(environment, PRELOAD); entry;
         entry = find_entry(entry + 1, PRELOAD))
        list = *entry + strlen(PRELOAD);
    return list;
}

static bool has_stub(const char *list)
{
    const char *separators = ": ";
    for (list += strspn(list, separators); *list; list += strspn(list, separators)) {
        size_t length = strcspn(list, separators);
        if (length == strlen(stub_path) && memcmp(list, stub_path, length) == 0)
            return true;
        list += length;
    }
    return false;
}

static bool opts_out(char *const *environment)
{
    return strcmp(program_invocation_short_name, "env") == 0 &&
           !find_entry(environment, backend_visible_prefix);
}

size_t repaired_size(char *const *environment)
{
    save_grants(); // another library's constructor may have run before ours
    if (!stub_path)
        return 0;
    const char *list = preload_list(environment);
    if (list ? has_stub(list) : opts_out(environment))
        return 0;
    size_t count = 0;
    while (environment && environment[count])
        count++;
    return count <= MAX_ENTRIES ? count + grant_count + 2 : 0;
}

char **repair_environment(char *const *environment, char **copy, char preload[static PRELOAD_SIZE])
{
    const char *list = preload_list(environment);
    if (!list)
        list = "";
    bool fits = strlen(PRELOAD ":") + strlen(list) + strlen(stub_path) < PRELOAD_SIZE;
    for (char *const *entry = environment; entry && *entry; entry++)
        if (!starts_with(*entry, fits ? PRELOAD : backend_visible_prefix))
            *copy++ = *entry;

    char **added = copy;
    if (fits) {
        // The child's own libraries go first, because a sanitizer's runtime requires that.
        char *end = stpcpy(preload, PRELOAD);
        end = stpcpy(end, list);
        if (*list)
            *end++ = ':';
        strcpy(end, stub_path);
        *copy++ = preload;
    } else {
        *copy++ = (char *)backend_no_devices_entry; // no stub, so no GPU
    }
    if (!find_entry(environment, GRANT_PREFIX))
        copy = mempcpy(copy, grant_entries, grant_count * sizeof *copy);
    *copy = NULL;
    return added;
}
