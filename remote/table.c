// Expands the table of calls into the descriptors that drive encoding and decoding.
#include "table.h"

#define AS_DESCRIPTION(n, of_kind, type, ...) {.kind = of_kind, __VA_ARGS__}
#define CALL(name, client, worker, flags, ...)                                                     \
    {#name, flags, ARGUMENT_COUNT(__VA_ARGS__), .arguments = {EACH(AS_DESCRIPTION, __VA_ARGS__)}},

const struct call calls[CALL_TOTAL] = {
#include "calls.h"
};

int argument_of_kind(const struct call *call, enum argument_kind kind)
{
    for (int i = 0; i < call->count; i++)
        if (call->arguments[i].kind == kind)
            return i;
    return -1;
}
