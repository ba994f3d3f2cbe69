// cuInit, which is where the driver reads CUDA_VISIBLE_DEVICES. The worker's process for this
// client applies the selection, so that its driver renumbers the devices as a local one would.
#include "cuda.h"

enum { MAX_SELECTED = 64 };

// Like the driver, this stops at the first item that does not start with a device's number.
static size_t parse_ordinals(const char *list, uint8_t *ordinals)
{
    size_t count = 0;
    while (count < MAX_SELECTED) {
        char *end;
        long ordinal = strtol(list, &end, 10);
        if (end == list || ordinal < 0 || ordinal > UINT8_MAX)
            break;
        ordinals[count++] = (uint8_t)ordinal;
        list = strchrnul(end, ',');
        list += *list == ',';
    }
    return count;
}

static int select_devices(const char *list)
{
    struct session *session;
    TRY(session_get(&session));
    if (!worker_has(CALL_select_devices)) {
        LOG_ONCE("CUDA_VISIBLE_DEVICES is ignored, because the worker is too old; upgrade it");
        return CUDA_SUCCESS;
    }
    uint8_t ordinals[MAX_SELECTED];
    int selected;
    TRY(ask_select_devices(ordinals, parse_ordinals(list, ordinals), &selected));
    bool hides_all = !*list || *list == '-';
    if (strstr(list, "GPU-") || strstr(list, "MIG-") || (!selected && !hides_all))
        LOG_ONCE("CUDA_VISIBLE_DEVICES=%s selects %d of the worker's GPUs; list them by number, "
                 "from 0, or unset the variable",
                 list, selected);
    return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags)
{
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    if (list)
        TRY(select_devices(list));
    return ask_cuInit(flags);
}
