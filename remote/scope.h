// Leaving a block early, with nothing left behind.
#pragma once

#include <pthread.h>
#include <stdlib.h>

// Returns from the calling function unless `call` succeeds, which in CUDA and NVML alike is zero.
#define TRY(call)                                                                                  \
    do {                                                                                           \
        int result_ = (int)(call);                                                                 \
        if (result_)                                                                               \
            return result_;                                                                        \
    } while (0)

#define CHECK_OR_FAIL(condition, error) TRY((condition) ? CUDA_SUCCESS : CUDA_ERROR_##error)
#define CHECK_ARGUMENT(condition) CHECK_OR_FAIL(condition, INVALID_VALUE)

static inline void unlock_scoped(pthread_mutex_t **mutex)
{
    pthread_mutex_unlock(*mutex);
}

// Holds a mutex to the end of the block.
#define SCOPED_MUTEX(mutex)                                                                        \
    __attribute__((cleanup(unlock_scoped))) pthread_mutex_t *locked_ =                             \
        (pthread_mutex_lock(mutex), (mutex))

static inline void free_scoped(void *variable)
{
    free(*(void **)variable);
}

// Frees what a variable points to at the end of the block.
#define SCOPED_FREE __attribute__((cleanup(free_scoped)))
