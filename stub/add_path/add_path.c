// libadd_path.so extends a process's search paths as it starts, for job authors who cannot know the
// image's own values. The dynamic loader has read its variables by then, so the two LD_ lists take
// effect only in child processes.
//
// It edits `environ` directly, because bash has its own getenv and setenv, which do not work this
// early.
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/auxv.h>
#include <unistd.h>

static const struct list {
    const char *name, *append, *prepend;
    const char *separators;
} lists[] = {
    {"PATH", "TF_PATH", "TF_PREPEND_PATH", ":"},
    {"LD_PRELOAD", "TF_LD_PRELOAD", "TF_PREPEND_LD_PRELOAD", ": "},
    {"LD_LIBRARY_PATH", "TF_LD_LIBRARY_PATH", "TF_PREPEND_LD_LIBRARY_PATH", ":"},
};

enum { LIST_COUNT = sizeof lists / sizeof *lists };

static char **find_entry(const char *name)
{
    size_t length = strlen(name);
    for (char **entry = environ; entry && *entry; entry++)
        if (strncmp(*entry, name, length) == 0 && (*entry)[length] == '=')
            return entry;
    return NULL;
}

static const char *value_of(const char *name)
{
    char **entry = find_entry(name);
    return entry ? *entry + strlen(name) + 1 : "";
}

static bool debug_enabled(void)
{
    const char *value = value_of("TF_ENABLE_LOG");
    return *value && strcmp(value, "0") != 0 && strcasecmp(value, "false") != 0 &&
           strcasecmp(value, "off") != 0;
}

// Advances to the next element and returns its length, or zero at the end. Empty elements are
// skipped, since they would mean the current directory.
static size_t next_element(const char **text, const char *separators)
{
    *text += strspn(*text, separators);
    return strcspn(*text, separators);
}

static bool list_contains(const char *text, const char *separators, const char *element,
                          size_t length)
{
    while (true) {
        size_t size = next_element(&text, separators);
        if (!size)
            return false;
        if (size == length && memcmp(text, element, length) == 0)
            return true;
        text += size;
    }
}

static void append(char *value, const char *text, size_t length)
{
    char *end = value + strlen(value);
    if (end > value && length)
        *end++ = ':';
    memcpy(end, text, length);
    end[length] = '\0';
}

// Adds to a value the elements of `more` that are in neither it nor `old`.
static void append_missing(char *value, const char *old, const char *more, const char *separators)
{
    while (true) {
        size_t size = next_element(&more, separators);
        if (!size)
            return;
        if (!list_contains(old, separators, more, size) &&
            !list_contains(value, separators, more, size))
            append(value, more, size);
        more += size;
    }
}

// Returns a list's new entry for the environment, or NULL if it needs none.
static char *extend(const struct list *list)
{
    const char *front = value_of(list->prepend);
    const char *back = value_of(list->append);
    if (!*front && !*back)
        return NULL;
    const char *old = value_of(list->name);
    char *entry = malloc(strlen(list->name) + strlen(front) + strlen(old) + strlen(back) + 4);
    if (!entry)
        return NULL;
    char *value = stpcpy(stpcpy(entry, list->name), "=");
    append_missing(value, old, front, list->separators);
    append(value, old, strlen(old));
    append_missing(value, "", back, list->separators);
    if (strcmp(value, old) != 0)
        return entry;
    free(entry);
    return NULL;
}

// An existing entry is replaced in place, since some runtimes read the array that the kernel made.
static bool set_entry(const char *name, char *entry)
{
    static char **grown;
    char **place = find_entry(name);
    if (!place) {
        size_t count = 0;
        while (environ[count])
            count++;
        if (!grown) {
            grown = calloc(count + LIST_COUNT + 1, sizeof *grown);
            if (!grown)
                return false;
            environ = memcpy(grown, environ, count * sizeof *grown);
        }
        place = environ + count;
    }
    *place = entry;
    return true;
}

__attribute__((constructor)) static void add_paths(void)
{
    // /etc/ld.so.preload reaches set-user-ID binaries too, whose paths their caller must not
    // choose.
    if (getauxval(AT_SECURE))
        return;
    for (const struct list *list = lists; list < lists + LIST_COUNT; list++) {
        char *entry = extend(list);
        if (!entry || !set_entry(list->name, entry))
            free(entry);
        else if (debug_enabled())
            dprintf(STDERR_FILENO, "prorata: set %s\n", entry);
    }
}
