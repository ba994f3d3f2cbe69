// Opening the library on the worker, and creating its handles.
#include "client.h"

int open_library(struct math_version *version)
{
    char reason[400] = "";
    int status =
        ask_open_math_library(math_client.library, LIBRARY_MAJOR, version, reason, sizeof reason);
    if (status && *reason) {
        for (char *c = reason; *c; c++)
            *c = *c >= ' ' && *c <= '~' ? *c : '?';
        LOG_ONCE("%s", reason);
    }
    if (status)
        *version = (struct math_version){0};
    return status;
}

size_t library_version_number(void)
{
    struct math_version version;
    open_library(&version);
    return version.parts[0] * 10000 + version.parts[1] * 100 + version.parts[2];
}

size_t library_runtime_version(void)
{
    struct math_version version;
    open_library(&version);
    return version.runtime;
}

int library_property(int part, int *value)
{
    struct math_version version;
    REQUIRE_VALID(value && (unsigned)part < sizeof version.parts / sizeof *version.parts);
    TRY(open_library(&version));
    *value = (int)version.parts[part];
    return 0;
}

int create_handle(int (*ask_create)(handle *id), struct math_state **created)
{
    REQUIRE_VALID(created);
    TRY(open_library(&(struct math_version){0}));
    SCOPED_FREE struct math_state *state = calloc(1, sizeof *state);
    REQUIRE(state, math_client.out_of_memory);
    TRY(ask_create(&state->id));
    *created = state;
    state = NULL;
    return 0;
}
