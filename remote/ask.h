// Expands the table of calls into the client's end: ask_name() for each row, and exported
// functions.
#pragma once

#include <string.h>

#include "scope.h"
#include "table.h"
#include "unsupported.h"

#define EXPORT __attribute__((visibility("default")))

// Makes a call of the table. Each library has its own definition.
int forward(enum call_id id, const uint64_t *arguments);

// The remote libcuda.so.1 exports its forward() for the math libraries, whose calls must reach the
// same process on the worker, in the same order.
EXPORT int prorata_forward(enum call_id id, const uint64_t *arguments);

static inline uint64_t bits_of(const void *real)
{
    uint64_t bits;
    memcpy(&bits, real, sizeof bits);
    return bits;
}

#define AS_NUMBER(n, ...)                                                                          \
    _Generic(argument_##n, double: bits_of(&argument_##n), default: (uint64_t)argument_##n)
#define NUMBERS(...) ((uint64_t[ARGUMENT_COUNT(__VA_ARGS__) + 1]){EACH(AS_NUMBER, __VA_ARGS__)})

#define CALL(name, client, worker, flags, ...)                                                     \
    static inline int ask_##name(PARAMETERS(__VA_ARGS__))                                          \
    {                                                                                              \
        return forward(CALL_##name, NUMBERS(__VA_ARGS__));                                         \
    }
#include "calls.h"
#undef CALL

// Exports a function under a name whose prototype, if there is one, has NVIDIA's types.
#define EXPORT_AS(name, parameters)                                                                \
    EXPORT int exported_##name parameters __asm__(#name);                                          \
    int exported_##name parameters

// These expand a row of the table into the library's exported functions.
#define EXPORT_INNER(...)
#define EXPORT_EXPORTED(name, row, ...)                                                            \
    EXPORT_AS(name, (PARAMETERS(__VA_ARGS__)))                                                     \
    {                                                                                              \
        return forward(CALL_##row, NUMBERS(__VA_ARGS__));                                          \
    }
