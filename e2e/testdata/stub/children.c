// Starts children as programs do. With "daemon" it prints what a child that has closed every
// descriptor is given beside 2 GiB of its parent's. Otherwise it changes its environment, and
// starts `PROBE devices info` through the function that is named.
#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../../include/abi/cuda.h"

static CUresult take(size_t bytes)
{
    CUcontext context;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context))
        return CUDA_ERROR_UNKNOWN;
    return cuMemAlloc_v2(&(CUdeviceptr){0}, bytes);
}

static int daemonize(void)
{
    int gate[2];
    // The look-up opens the grant.
    if (!dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemAlloc_v2") || pipe(gate))
        return 1;
    if (fork() == 0) {
        if (read(gate[0], gate, 1) != 1)
            return 1;
        for (int fd = 3; fd < 64; fd++)
            dup2(open("/dev/null", O_RDWR), fd);
        CUresult large = take(2UL << 30);
        printf("%d %d", large, take(1UL << 30));
        return 0;
    }
    return take(2UL << 30) || write(gate[1], "", 1) != 1 || wait(NULL) < 0;
}

static void change_environment(const char *change)
{
    if (strcmp(change, "clear") != 0) {
        setenv("LD_PRELOAD", strcmp(change, "empty") ? "libm.so.6" : "", 1);
        return;
    }
    const char *driver = getenv("LD_LIBRARY_PATH");
    clearenv();
    setenv("LD_LIBRARY_PATH", driver, 1);
}

int main(int argc, char **argv)
{
    const char *way = argv[1];
    char *probe = argv[argc - 1], *arguments[] = {probe, "devices", "info", NULL}, line[4096];
    if (!strcmp(way, "daemon"))
        return daemonize();
    change_environment(argv[2]);
    snprintf(line, sizeof line, "%s devices info", probe);
    if (!strcmp(way, "execl"))
        return execl(probe, probe, "devices", "info", NULL);
    if (!strcmp(way, "execlp"))
        return execlp(probe, probe, "devices", "info", NULL);
    if (!strcmp(way, "execle"))
        return execle(probe, probe, "devices", "info", NULL, environ);
    if (!strcmp(way, "execv"))
        return execv(probe, arguments);
    if (!strcmp(way, "fexecve"))
        return fexecve(open(probe, O_RDONLY), arguments, environ);
    if (!strcmp(way, "posix_spawn"))
        return posix_spawn(NULL, probe, NULL, NULL, arguments, environ) || wait(NULL) < 0;
    if (!strcmp(way, "posix_spawnp"))
        return posix_spawnp(NULL, probe, NULL, NULL, arguments, environ) || wait(NULL) < 0;
    return !strcmp(way, "popen") ? pclose(popen(line, "w")) : system(line);
}
