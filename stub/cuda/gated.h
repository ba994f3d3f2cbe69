// The body of every hook that gives a device work to do.
#pragma once

#include "capture.h"
#include "core/gate.h"
#include "core/swappable.h"

// A swappable process may have been swapped out during gate_enter, and have failed to swap in.
#define UNLESS_REFUSED(call)                                                                       \
    (SWAPPABLE && call_gate_refusal() ? (CUresult)call_gate_refusal() : (call))

// Makes `call`, which puts work of some kind on a stream, once the gate admits it.
#define GATED(stream_, kind_, kernels_, call)                                                      \
    do {                                                                                           \
        if (take_fast_path())                                                                      \
            return call;                                                                           \
        struct launch launch_ = {.stream = stream_, .kind = kind_, .kernels = kernels_};           \
        gate_enter(&launch_);                                                                      \
        CUresult launched_ = UNLESS_REFUSED(call);                                                 \
        gate_exit(&launch_, launched_ == CUDA_SUCCESS);                                            \
        return launched_;                                                                          \
    } while (0)

// Defines a hook. Its fast path is a few loads and a tail call. The slow path is a separate
// function, so that the hook needs no stack frame.
#define HOOK(symbol, parameters, stream, kind, ...)                                                \
    __attribute__((noinline)) static CUresult gated_##symbol parameters                            \
    {                                                                                              \
        GATED(stream, kind, 1, CALL_CUDA(symbol, __VA_ARGS__));                                    \
    }                                                                                              \
    CUresult symbol parameters                                                                     \
    {                                                                                              \
        __typeof__(symbol) *driver = driver_function_if_found(FN_##symbol);                        \
        return (driver && take_fast_path() ? driver : gated_##symbol)(__VA_ARGS__);                \
    }

// Defines a hook and its per-thread default stream variant.
#define HOOK_WITH_PER_THREAD(symbol, suffix, parameters, stream_argument, kind, ...)               \
    HOOK(symbol, parameters, stream_or_legacy(stream_argument), kind, __VA_ARGS__)                 \
    HOOK(symbol##suffix, parameters, stream_or_per_thread(stream_argument), kind, __VA_ARGS__)

#define UNWRAP(...) __VA_ARGS__
