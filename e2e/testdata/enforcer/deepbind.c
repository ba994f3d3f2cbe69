// Runs the main function of a library, which binds to its own dependencies before any preloaded
// one.
#include <dlfcn.h>

int main(int argc, char **argv)
{
    int (*start)(int, char **) = dlsym(dlopen(argv[1], RTLD_NOW | RTLD_DEEPBIND), "main");
    return start(argc - 1, argv + 1);
}
