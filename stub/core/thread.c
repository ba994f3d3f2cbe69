#include "thread.h"

#include <pthread.h>
#include <signal.h>

#include "backend.h"

bool start_thread(void *(*run)(void *))
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    __typeof__(pthread_create) *create = backend_pthread_create();
    bool started = create && create(&thread, NULL, run, NULL) == 0;
    sigprocmask(SIG_SETMASK, &before, NULL);
    return started;
}
