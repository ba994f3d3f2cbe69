// Says where the loader finds each library that is named.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        void *handle = dlopen(argv[i], RTLD_LAZY);
        struct link_map *map;
        if (!handle || dlinfo(handle, RTLD_DI_LINKMAP, &map) != 0) {
            puts(dlerror());
            return 1;
        }
        puts(map->l_name);
    }
    return 0;
}
