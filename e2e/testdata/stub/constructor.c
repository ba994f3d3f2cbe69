// A plug-in whose constructor, which runs under the loader's lock, waits for a thread that makes
// its first call of a hook. Built with -DHOST it is the program that loads the plug-in.
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "../../../include/abi/cuda_memory.h"

#ifdef HOST

int main(int argc, char **argv)
{
    alarm(60);
    return cuInit(0) || !dlopen(argv[argc - 1], RTLD_NOW);
}

#else

static void *create_pool(void *unused)
{
    CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    printf("%d", cuMemPoolCreate(&(CUmemoryPool){0}, &properties));
    return unused;
}

__attribute__((constructor)) static void wait_for_a_thread(void)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, create_pool, NULL) == 0)
        pthread_join(thread, NULL);
}

#endif
