// The build force-includes this header in the remote libraries, so that they load on glibc 2.17 and
// later, wherever they are built. These functions got new symbol versions when they moved into
// libc. The libraries bind to the oldest version, and link libdl and libpthread, which used to
// provide it.
#pragma once

#include "old_glibc.h"

#ifdef __GLIBC__
#if defined(__x86_64__)
#define OLDEST(name) __asm__(".symver " #name ", " #name "@GLIBC_2.2.5")
#else
#define OLDEST(name) __asm__(".symver " #name ", " #name "@GLIBC_2.17")
#endif

OLDEST(dladdr);
OLDEST(dlopen);
OLDEST(dlsym);
OLDEST(pthread_create);
OLDEST(pthread_key_create);
OLDEST(pthread_mutex_trylock);
OLDEST(pthread_once);
OLDEST(pthread_setspecific);
OLDEST(pthread_sigmask);
OLDEST(sem_init);
OLDEST(sem_post);
OLDEST(sem_wait);
#endif
