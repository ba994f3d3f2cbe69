#include "direct_access.h"

#include <dirent.h>
#include <limits.h>
#include <link.h>
#include <string.h>
#include <unistd.h>

#include "core/host_clock.h"
#include "log.h"
#include "mover.h"
#include "residency.h"

enum { LOOK_AGAIN_NS = 100000000 };

// Video decoding and encoding, optical flow, and OptiX.
static const char *const libraries[] = {"libnvcuvid.so", "libnvidia-encode.so",
                                        "libnvidia-opticalflow.so", "libnvoptix.so", NULL};

// GPUDirect RDMA, GPUDirect Storage, and GDRCopy.
static const char *const devices[] = {"/dev/infiniband/uverbs", "/dev/nvidia-fs", "/dev/gdrdrv",
                                      NULL};

static const char *match(const char *path, const char *const *names)
{
    while (*names && !strstr(path, *names))
        names++;
    return *names;
}

static int check_library(struct dl_phdr_info *library, size_t size, void *argument)
{
    (void)size;
    const char **found = argument;
    *found = match(library->dlpi_name, libraries);
    return *found != NULL;
}

static const char *find_device(void)
{
    DIR *descriptors = opendir("/proc/self/fd");
    if (!descriptors)
        return NULL;
    const char *found = NULL;
    for (const struct dirent *entry; !found && (entry = readdir(descriptors));) {
        char path[NAME_MAX + 1] = "";
        if (readlinkat(dirfd(descriptors), entry->d_name, path, sizeof path - 1) > 0)
            found = match(path, devices);
    }
    closedir(descriptors);
    return found;
}

static bool was_seen(void)
{
    return own_process()->flags & PROCESS_DIRECT_ACCESS;
}

bool direct_access_is_seen(void)
{
    const char *found = NULL;
    if (!was_seen() && !dl_iterate_phdr(check_library, &found))
        found = find_device();
    if (found) {
        LOG_ONCE(
            "this process uses %s, which reaches GPU memory directly, so it will not be swapped "
            "out and other tenants may wait for it; use guaranteed shares for it",
            found);
        set_process_flag(PROCESS_DIRECT_ACCESS, true);
        mover_report();
    }
    return was_seen();
}

bool direct_access_was_seen_lately(void)
{
    static _Atomic uint64_t look_at;
    uint64_t now = host_now_ns();
    if (now < look_at)
        return was_seen();
    look_at = now + LOOK_AGAIN_NS;
    return direct_access_is_seen();
}
