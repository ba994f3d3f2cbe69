// Prints the total memory that a program sees by one route to the driver. Built with -DLINKED it
// calls the driver directly, and serves as a plug-in too.
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "../../../include/abi/cuda.h"

#ifdef LINKED

__attribute__((visibility("default"))) size_t total(void)
{
    size_t bytes = 0;
    cuInit(0);
    cuDeviceTotalMem_v2(&bytes, 0);
    return bytes;
}

int main(void)
{
    printf("%zu", total());
}

#else

int main(int argc, char **argv)
{
    const char *route = argv[1], *path = argv[argc - 1];
    int flags = RTLD_NOW | (!strcmp(route, "deepbind") ? RTLD_DEEPBIND : 0) |
                (!strcmp(route, "global") ? RTLD_GLOBAL : 0);
    void *library =
        !strcmp(route, "dlmopen") ? dlmopen(LM_ID_NEWLM, path, flags) : dlopen(path, flags);
    if (!library)
        return fputs(dlerror(), stderr), 1;
    size_t (*total)(void) = dlsym(library, "total"), bytes = 0;
    if (total)
        return printf("%zu", total()), 0;
    if (flags & RTLD_GLOBAL)
        library = RTLD_DEFAULT;
    ((__typeof__(cuInit) *)dlsym(library, "cuInit"))(0);
    ((__typeof__(cuDeviceTotalMem_v2) *)dlsym(library, "cuDeviceTotalMem_v2"))(&bytes, 0);
    printf("%zu", bytes);
}

#endif
