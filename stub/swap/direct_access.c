#include "direct_access.h"

#include <dirent.h>
#include <limits.h>
#include <link.h>
#include <string.h>
#include <unistd.h>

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

const char *find_direct_access(void)
{
    const char *found = NULL;
    dl_iterate_phdr(check_library, &found);
    return found ? found : find_device();
}
