// Macros for early returns, and for cleanup at the end of a block.
#pragma once

#include <pthread.h>
#include <stdlib.h>

// Returns the error from the calling function if `call` fails. Success is zero in both CUDA and
// NVML.
#define TRY(call)                                                                                  \
    do {                                                                                           \
        int result_ = (int)(call);                                                                 \
        if (result_)                                                                               \
            return result_;                                                                        \
    } while (0)

// These return CUDA_ERROR_<error>, or CUDA_ERROR_INVALID_VALUE, if the condition is false.
#define CHECK_OR_FAIL(condition, error) TRY((condition) ? CUDA_SUCCESS : CUDA_ERROR_##error)
#define CHECK_ARGUMENT(condition) CHECK_OR_FAIL(condition, INVALID_VALUE)

static inline void unlock_scoped(pthread_mutex_t **mutex)
{
    pthread_mutex_unlock(*mutex);
}

static inline pthread_mutex_t *lock_scoped(pthread_mutex_t *mutex)
{
    pthread_mutex_lock(mutex);
    return mutex;
}

// Holds a mutex to the end of the block.
#define SCOPED_MUTEX(mutex)                                                                        \
    __attribute__((cleanup(unlock_scoped))) pthread_mutex_t *locked_ = lock_scoped(mutex)

static inline void free_scoped(void *variable)
{
    free(*(void **)variable);
}

// Frees what a variable points to at the end of the block.
#define SCOPED_FREE __attribute__((cleanup(free_scoped)))
