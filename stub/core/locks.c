// A recursive mutex on a private futex, and fork handlers that need no libpthread.
#include "locks.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

struct mutexes mutexes;

bool try_lock(struct mutex *mutex)
{
    if (mutex->owner != pthread_self() &&
        !atomic_compare_exchange_strong(&mutex->state, &(unsigned){0}, 1))
        return false;
    mutex->owner = pthread_self();
    mutex->depth++;
    return true;
}

struct mutex *lock_mutex(struct mutex *mutex)
{
    if (try_lock(mutex))
        return mutex;
    while (atomic_exchange(&mutex->state, 2) != 0)
        syscall(SYS_futex, &mutex->state, FUTEX_WAIT_PRIVATE, 2, NULL);
    mutex->owner = pthread_self();
    mutex->depth = 1;
    return mutex;
}

void unlock_mutex(struct mutex *mutex)
{
    if (--mutex->depth)
        return;
    mutex->owner = 0;
    if (atomic_exchange(&mutex->state, 0) == 2)
        syscall(SYS_futex, &mutex->state, FUTEX_WAKE_PRIVATE, 1);
}

// The glibc function behind pthread_atfork. It is weak so that a musl binary still starts; that
// cannot use the driver, so it has no state to reset.
extern int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void),
                             void *library) __attribute__((weak));

void on_fork_in_child(void (*handler)(void))
{
    if (__register_atfork)
        __register_atfork(NULL, NULL, handler, NULL);
}
