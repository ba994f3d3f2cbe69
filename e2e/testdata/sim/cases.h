// Cases for the simulator alone. Each runs in a process of its own, with device 0's primary context
// current, and ends that process at the first thing that is not as it should be.
#pragma once

#include <stdbool.h>

#include "../../../include/abi/cuda_nodes.h"
#include "../../../include/abi/cuda_pointers.h"
#include "../../../include/abi/cuda_queries.h"
#include "../../../include/abi/nvml_processes.h"

#define MiB (1LL << 20)
#define GiB (1LL << 30)
#define CONTEXT (400 * MiB)
#define HOUR 3600000000000ULL

void add_case(const char *name, const char *spec, void (*run)(void));
void expect(long long got, long long want, const char *what, const char *file, int line);

#define CASE_ON(spec, name)                                                                        \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void add_##name(void)                                      \
    {                                                                                              \
        add_case(#name, spec, name);                                                               \
    }                                                                                              \
    static void name(void)
#define CASE(name) CASE_ON("h100:2", name)

#define EQUAL(got, want) expect((long long)(got), (long long)(want), #got, __FILE__, __LINE__)
#define OK(call) EQUAL(call, 0)
#define FAILS(error, call) EQUAL(call, CUDA_ERROR_##error)

// What device 0 has in use, beyond the first context.
#define HELD(bytes) EQUAL(used_on(0) - CONTEXT, bytes)

nvmlDevice_t card(unsigned index);
long long used_on(unsigned index);

// What NVML lists for this process on device 0, or -1 if it is not in the list.
long long listed(void);

CUfunction kernel(const char *name);
CUresult launch(CUfunction function, uint64_t parameter, CUstream stream);
CUmemAllocationProp on_device(int ordinal);

// Runs a function on another thread, with the same context, and returns its result.
CUresult elsewhere(CUresult (*run)(void));

// Starts this program again for another case, with a socket to it. The other case finds its end of
// the socket as descriptor 0, and inherits every descriptor that is not closed on exec.
int start_peer(const char *name, int *pid);
