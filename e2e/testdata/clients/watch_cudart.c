// Starts the libcudart that is named, and prints each driver function that it looks up: what it
// asks, what it is told, and the symbol and library of the address. Link with -rdynamic, so that
// this dlsym comes before any other.
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "../../../include/abi/cuda.h"

static __typeof__(cuGetProcAddress_v2) *next_lookup;

static CUresult lookup(const char *name, void **function, int version, uint64_t flags,
                       CUdriverProcAddressQueryResult *status)
{
    CUdriverProcAddressQueryResult found = -1;
    CUresult result = next_lookup(name, function, version, flags, &found);
    Dl_info info = {.dli_sname = "none", .dli_fname = "none"};
    if (result == CUDA_SUCCESS && *function)
        dladdr(*function, &info);
    printf("%s@%d/%d gives %d/%d %s\t%s\n", name, version, (int)flags, result, found,
           info.dli_sname ? info.dli_sname : "unnamed", info.dli_fname);
    if (status)
        *status = found;
    // The runtime goes on with the function that it has found in this way.
    if (result == CUDA_SUCCESS && strcmp(name, "cuGetProcAddress") == 0 && version >= 12000) {
        next_lookup = *function;
        *function = lookup;
    }
    return result;
}

void *dlsym(void *library, const char *name)
{
    static __typeof__(dlsym) *next;
    if (!next) {
        next =
            dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5") ?: dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.17");
        next = next(RTLD_NEXT, "dlsym");
    }
    void *found = next(library, name);
    if (!found || strcmp(name, "cuGetProcAddress_v2") != 0)
        return found;
    next_lookup = found;
    return lookup;
}

int main(int argc, char **argv)
{
    void *runtime = argc == 2 ? dlopen(argv[1], RTLD_NOW) : NULL;
    int (*count_devices)(int *) = runtime ? dlsym(runtime, "cudaGetDeviceCount") : NULL, count;
    if (!count_devices)
        return 1;
    printf("cudaGetDeviceCount gives %d\n", count_devices(&count));
    return 0;
}
