// A client's CUDA_VISIBLE_DEVICES. Its numbers index the devices that the worker itself can see, so
// a client can narrow or reorder them, and never reach another.
#include <stdio.h>
#include <string.h>

#include "session.h"

#define VARIABLE "CUDA_VISIBLE_DEVICES"

// Returns where an item of a comma-separated list starts, or NULL.
static const char *item_at(const char *list, unsigned index)
{
    for (; list && index; index--)
        if ((list = strchr(list, ',')))
            list++;
    return list;
}

static int narrow_variable(const uint8_t *ordinals, size_t count)
{
    const char *own = getenv(VARIABLE);
    SCOPED_FREE char *narrowed = NULL;
    size_t bytes;
    FILE *out = open_memstream(&narrowed, &bytes);
    CHECK_OR_FAIL(out, OUT_OF_MEMORY);
    for (size_t i = 0; i < count; i++) {
        const char *comma = i ? "," : "", *item = item_at(own, ordinals[i]);
        if (!own)
            fprintf(out, "%s%u", comma, ordinals[i]);
        else if (item)
            fprintf(out, "%s%.*s", comma, (int)strcspn(item, ","), item);
        else
            break;
    }
    CHECK_OR_FAIL(fclose(out) == 0 && setenv(VARIABLE, narrowed, true) == 0, OUT_OF_MEMORY);
    return CUDA_SUCCESS;
}

// The driver reads the variable once, so only the first selection counts.
int serve_select_devices(const void *ordinals, size_t count, int *selected)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static bool is_narrowed;
    SCOPED_MUTEX(&mutex);
    if (!is_narrowed)
        TRY(narrow_variable(ordinals, count));
    is_narrowed = true;
    if (DRIVER_CALL(cuInit, 0) || DRIVER_CALL(cuDeviceGetCount, selected))
        *selected = 0; // the client's own cuInit gets the error
    return CUDA_SUCCESS;
}
