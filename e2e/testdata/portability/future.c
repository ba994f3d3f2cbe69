// Calls a driver function that no CUDA release has, with more arguments than any has. It is built
// twice: as the program, and as that driver.
#include <dlfcn.h>
#include <stdio.h>

struct handle {
    char bytes[64];
};

int cuFuture(long a, float b, long c, long d, long e, long f, long g, long h, double i, long j,
             struct handle k, long l, char *text);

#ifdef LIBRARY

int cuInit(unsigned flags)
{
    return (int)flags;
}

int cuFuture(long a, float b, long c, long d, long e, long f, long g, long h, double i, long j,
             struct handle k, long l, char *text)
{
    return sprintf(text, "%ld %g %ld %ld %ld %ld %ld %ld %g %ld %s %ld", a, b, c, d, e, f, g, h, i,
                   j, k.bytes, l);
}

#else

int main(void)
{
    char text[128];
    Dl_info where;
    __typeof__(cuFuture) *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuFuture");
    if (!function || !dladdr(function, &where))
        return 1;
    int length = function(1, 2.5F, 3, 4, 5, 6, 7, 8, 9.5, 10, (struct handle){"eleven"}, 12, text);
    printf("%s: %d through %s\n", text, length, where.dli_fname);
}

#endif
