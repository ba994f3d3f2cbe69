// An ordinary CUDA application that moves data and runs kernels in many ways, and checks every byte
// that comes back. It must pass on both a local and a remote GPU.
#include "exercise.h"

#define EXERCISE(name) {#name, exercise_##name}
static const struct {
    const char *name;
    void (*run)(void);
} exercises[] = {EXERCISE(copies),   EXERCISE(volumes), EXERCISE(fills),  EXERCISE(pinned),
                 EXERCISE(launches), EXERCISE(loading), EXERCISE(graphs), EXERCISE(threads)};

// With no arguments it runs every exercise. An argument is the name of one, or an image's path.
int main(int argc, char **argv)
{
    open_context();
    for (size_t i = 0; i < sizeof exercises / sizeof *exercises; i++) {
        bool wanted = argc == 1;
        for (int arg = 1; arg < argc; arg++)
            wanted |= strcmp(argv[arg], exercises[i].name) == 0;
        if (wanted) {
            exercises[i].run();
            puts(exercises[i].name);
            fflush(stdout);
        }
    }
    for (int arg = 1; arg < argc; arg++) {
        if (strchr(argv[arg], '/')) {
            exercise_file(argv[arg]);
            puts(argv[arg]);
        }
    }
    return EXIT_SUCCESS;
}
