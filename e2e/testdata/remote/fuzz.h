// What the files of the fuzzer share: random values, most of them plausible.
#pragma once

#include <string.h>

#include "../../../remote/session/session.h"

enum { KEPT = 4, BAIT_BYTES = 1 << 20 };

// Memory of this process, which no request may read or write.
extern char *bait;

// The newest handles of each kind, and in the place of KIND_NONE, of device addresses.
extern uint64_t kept[KIND_DEVICE + 1][KEPT];

static inline uint64_t below(uint64_t limit)
{
    return ((uint64_t)random() << 31 | (uint64_t)random()) % limit;
}

#define ONE_OF(...)                                                                                \
    ({                                                                                             \
        uint64_t all_[] = {__VA_ARGS__};                                                           \
        all_[below(sizeof all_ / sizeof *all_)];                                                   \
    })

static inline uint64_t wild(void)
{
    return ONE_OF((uintptr_t)bait, (uintptr_t)bait, UINT64_MAX - below(3), 1ULL << below(64),
                  kept[below(KIND_DEVICE + 1)][below(KEPT)], below(UINT64_MAX));
}

static inline uint64_t any_handle(enum handle_kind kind)
{
    if (kind == KIND_CODE)
        kind = ONE_OF(KIND_FUNCTION, KIND_KERNEL);
    return below(10) ? kept[kind][below(KEPT)] : wild();
}

static inline uint64_t any_number(void)
{
    return ONE_OF(0, 0, 0, 1, below(16), 4, 1 << 16, any_handle(KIND_NONE), wild());
}

// Serves a request. With `numbers`, its plain arguments are those.
void serve(enum call_id id, const uint64_t *numbers, bool damaged);

// ---- fuzz_math.c ----

// Writes an argument of a MATH call. Returns false if it needs nothing special.
bool put_math_argument(struct cursor *body, enum call_id id, int i);

// Opens the libraries, and builds their handles and a plan.
void set_up_math(void);
