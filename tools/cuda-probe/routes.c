// Fills the table of driver functions by the chosen route.
#include "routes.h"

#include <dlfcn.h>
#include <string.h>

struct driver driver;

// Like the CUDA runtime, this asks the exported look-up function for its own address first.
static void *get_proc(void *cuda, bool first_version, const char *name, int version)
{
    __typeof__(cuGetProcAddress_v2) *exported = dlsym(cuda, "cuGetProcAddress_v2");
    void *lookup = NULL;
    void *function = NULL;
    if (exported)
        exported("cuGetProcAddress", &lookup, first_version ? 11030 : 12000, 0, NULL);
    if (lookup && first_version)
        ((__typeof__(cuGetProcAddress) *)lookup)(name, &function, version, 0);
    else if (lookup)
        ((__typeof__(cuGetProcAddress_v2) *)lookup)(name, &function, version, 0, NULL);
    return function;
}

bool find_functions(const char *route)
{
    if (strcmp(route, "link") == 0) {
#define LINKED(symbol, ...) symbol,
        driver = (struct driver){PROBE_CUDA(LINKED) PROBE_NVML(LINKED)};
        return true;
    }
    bool unversioned = strcmp(route, "dlsym-unversioned") == 0;
    bool first_version = strcmp(route, "getproc-v1") == 0;
    bool by_dlsym = unversioned || strcmp(route, "dlsym") == 0;
    void *cuda = dlopen(unversioned ? "libcuda.so" : "libcuda.so.1", RTLD_NOW);
    void *nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW);
    bool found = cuda && nvml && (by_dlsym || first_version || strcmp(route, "getproc") == 0);

#define FIND(symbol, lookup)                                                                       \
    if (found) {                                                                                   \
        driver.symbol = lookup;                                                                    \
        found = driver.symbol != NULL;                                                             \
    }
#define FIND_CUDA(symbol, name, version)                                                           \
    FIND(symbol, by_dlsym ? dlsym(cuda, #symbol) : get_proc(cuda, first_version, name, version))
#define FIND_NVML(symbol) FIND(symbol, dlsym(nvml, #symbol))
    PROBE_CUDA(FIND_CUDA)
    PROBE_NVML(FIND_NVML)
    return found;
}
