#include "functions.h"

#include <string.h>

#include "log.h"
#include "swap_hooks.h"

static const struct known {
    const char *name, *symbol;
    int since;
    uint64_t flags; // for cuGetProcAddress
} known[] = {
#define FUNCTION(name, suffix, since) {#name, #name #suffix, since, 0},
#define PER_THREAD(name, suffix, since)                                                            \
    {#name, #name #suffix, since, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM},
#include "cuda_functions.h"
};

enum { KNOWN_COUNT = sizeof known / sizeof *known, THUNK_COUNT = KNOWN_COUNT + SPARE_THUNKS };

struct function functions[THUNK_COUNT];

// The first row with a symbol is its outermost hook.
#define SWAP_ROW(symbol) {#symbol, swap_##symbol},
#define STUB_ROW(symbol, ...) {#symbol, symbol},
static const struct {
    const char *symbol;
    void *function;
} hooks[] = {SWAP_HOOKS(SWAP_ROW) TIMING_HOOKS(STUB_ROW) MEMORY_HOOKS(STUB_ROW)};

static void *thunk_at(unsigned index)
{
    return thunks + (size_t)index * THUNK_BYTES;
}

static void *hook_of(const char *symbol)
{
    for (size_t i = 0; i < sizeof hooks / sizeof *hooks; i++)
        if (strcmp(hooks[i].symbol, symbol) == 0)
            return hooks[i].function;
    return NULL;
}

static void set_target(unsigned index, void *of_driver)
{
    void *hook = hook_of(known[index].symbol);
    functions[index].kind = call_kind_of(known[index].name);
    functions[index].target = hook ? hook : of_driver;
}

bool function_resolve(unsigned index)
{
    driver_function(FN_cuInit); // loads the driver
    set_target(index, driver_cuda_function(known[index].symbol));
    return functions[index].target;
}

void *thunk_of_symbol(const char *symbol)
{
    for (unsigned i = 0; i < KNOWN_COUNT; i++)
        if (strcmp(known[i].symbol, symbol) == 0)
            return thunk_at(i);
    return NULL;
}

// As in lookup.c, functions are matched by address, so that a newer signature is never taken for an
// old one.
static bool is_at(const struct known *function, void *address)
{
    if (driver_cuda_function(function->symbol) == address)
        return true;
    void *found = NULL;
    CALL_CUDA(cuGetProcAddress, function->name, &found, function->since, function->flags);
    return found == address;
}

void *thunk_of_found(const char *name, void *address)
{
    // A name can resolve to a longer one, as cuGraphInstantiate does.
    size_t length = strlen(name);
    for (unsigned i = 0; i < KNOWN_COUNT; i++) {
        if (strncmp(known[i].name, name, length) == 0 && is_at(&known[i], address)) {
            set_target(i, address);
            return thunk_at(i);
        }
    }
    return thunk_of_unknown(address);
}

void *thunk_of_unknown(void *address)
{
    for (unsigned i = KNOWN_COUNT; i < THUNK_COUNT; i++) {
        void *taken = NULL;
        if (atomic_compare_exchange_strong(&functions[i].target, &taken, address) ||
            taken == address)
            return thunk_at(i);
    }
    LOG_ONCE("this driver has too many functions that the swappable stub does not know; upgrade "
             "prorata");
    return NULL;
}
