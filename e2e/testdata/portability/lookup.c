// Looks functions up with the stub preloaded, and prints where dlsym is. It is built twice: as the
// program, and as a library that wraps puts.
#include <dlfcn.h>
#include <stdio.h>

#ifdef LIBRARY

int puts(const char *text)
{
    // An entry that called the real dlsym, and did not jump to it, would find this function again.
    int (*next)(const char *) = dlsym(RTLD_NEXT, "puts");
    return next && next != puts && dlsym(RTLD_NEXT, "puts") == next ? next(text) : EOF;
}

#else

int main(void)
{
    Dl_info entry;
    if (!dladdr(dlsym(RTLD_DEFAULT, "dlsym"), &entry))
        return 1;
    if (dlsym(dlopen("libc.so.6", RTLD_NOW), "cuInit") || !dlerror())
        return 2;
    return puts(entry.dli_fname) == EOF ? 3 : 0;
}

#endif
