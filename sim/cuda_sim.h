// What the files of the simulated libcuda.so.1 share.
#pragma once

#include <pthread.h>

#include "../stub/abi/cuda.h"
#include "state.h"

// Contexts are never freed, so that a handle of a destroyed one can be told from a live one.
struct CUctx_st {
    const struct device *device;
    CUdevice ordinal;
    bool primary;
    atomic_uint references;      // zero once destroyed
    _Atomic uint64_t busy_until; // when its last kernel ends
    struct CUctx_st *next;       // among those that cuCtxCreate made
};

// Returns from the calling function unless `call` succeeds.
#define TRY(call)                                                                                  \
    do {                                                                                           \
        CUresult result_ = (call);                                                                 \
        if (result_ != CUDA_SUCCESS)                                                               \
            return result_;                                                                        \
    } while (0)

#define REQUIRE(condition) TRY((condition) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE)

static inline void unlock_mutex(pthread_mutex_t **mutex)
{
    pthread_mutex_unlock(*mutex);
}

// Holds a mutex until the end of the enclosing block.
#define LOCK(mutex)                                                                                \
    __attribute__((cleanup(unlock_mutex))) pthread_mutex_t *held_ = (mutex);                       \
    pthread_mutex_lock(held_)

CUresult check_initialized(void);
CUresult device_at(CUdevice ordinal, const struct device **device);
CUresult current_context(CUcontext *context);
void free_memory_of(CUcontext context);
