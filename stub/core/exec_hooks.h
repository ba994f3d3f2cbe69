// The list of C library functions that the stub intercepts.
#pragma once

// These keep the stub loaded in a tenant's children. Only dynamic linking reaches them; dlsym is
// not rerouted.
#define EXEC_HOOKS(X)                                                                              \
    X(execve)                                                                                      \
    X(execv)                                                                                       \
    X(execvp)                                                                                      \
    X(execvpe)                                                                                     \
    X(execl)                                                                                       \
    X(execlp)                                                                                      \
    X(execle)                                                                                      \
    X(fexecve)                                                                                     \
    X(posix_spawn)                                                                                 \
    X(posix_spawnp)                                                                                \
    X(system)                                                                                      \
    X(popen)
