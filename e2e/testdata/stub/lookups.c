// Prints what look-ups find, in a form that must be the same with and without the stub.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../../../include/abi/cuda.h"

#ifdef LAYER

// One of several libraries that define the same names, some of them the driver's or like them.
#pragma GCC visibility push(default)

int layer(void)
{
    int (*next)(void) = dlsym(RTLD_NEXT, "layer");
    return LAYER + (next ? 10 * next() : 0);
}

int cudnnCreate(void)
{
    return LAYER;
}

CUresult cuInit(unsigned flags)
{
    return (CUresult)(flags + LAYER);
}

#pragma GCC visibility pop

#else

// Names a function by what it is exported as, which a hook has in common with the driver's.
static const char *name_of(void *function)
{
    Dl_info info;
    return !function                                   ? "nothing"
           : dladdr(function, &info) && info.dli_sname ? info.dli_sname
                                                       : "unnamed";
}

static int in_stub(void *function)
{
    Dl_info info;
    return function && dladdr(function, &info) && strstr(info.dli_fname, "prorata/libcuda.so");
}

static void look(const char *what, void *handle, const char *symbol)
{
    dlerror();
    void *function = dlsym(handle, symbol);
    printf("%s %s: %s, error %d\n", what, symbol, function ? "found" : "missing",
           dlerror() != NULL);
}

// Asks for each name on standard input in every version and with every flag. What the stub has put
// in is listed on standard error.
static void ask_driver(void)
{
    void *cuda = dlopen("libcuda.so.1", RTLD_NOW);
    __typeof__(cuGetProcAddress_v2) *get = dlsym(cuda, "cuGetProcAddress_v2");
    for (char name[100] = "";;) {
        for (unsigned flags = 0; flags < 3; flags++) {
            void *last = NULL;
            for (int version = 0; version <= 13300; version += 10) {
                void *function = NULL;
                CUdriverProcAddressQueryResult status = 0;
                CUresult result = get(name, &function, version, flags, &status);
                if (function != last || version % 4000 == 0 || version == 13300) {
                    printf("%s %d %u: %s %d %d\n", name, version, flags, name_of(function), result,
                           status);
                    if (function)
                        fprintf(stderr, "%s %s\n", in_stub(function) ? "stub" : "driver",
                                name_of(function));
                }
                last = function;
            }
        }
        if (scanf("%99s", name) != 1)
            return;
    }
}

int main(int argc, char **argv)
{
    if (argc == 1)
        return ask_driver(), 0;
    look("before", RTLD_DEFAULT, "cuInit");
    look("before", dlopen(NULL, RTLD_NOW), "nvmlDeviceGetCount_v2");
    for (int i = 1; i < argc; i++) {
        void *library = dlopen(argv[i], RTLD_NOW | RTLD_GLOBAL);
        if (!library)
            return fputs(dlerror(), stderr), 1;
        int (*create)(void) = dlsym(library, "cudnnCreate");
        __typeof__(cuInit) *init = dlsym(library, "cuInit");
        printf("library %d: cudnnCreate %d, cuInit %d\n", i, create(), init(0));
        look("handle", library, "cuMemAllocAsync");
        look("global", RTLD_DEFAULT, "cuMemAllocAsync");
    }
    int (*layer)(void) = dlsym(RTLD_DEFAULT, "layer");
    for (int round = 0; round < 2; round++)
        printf("layers %d\n", layer());
}

#endif
