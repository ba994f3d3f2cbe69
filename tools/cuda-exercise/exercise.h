// Helpers that the exercises share. Each exercise runs with a context current, and exits if it
// fails.
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "abi/cuda_code.h"
#include "abi/cuda_volumes.h"

#define EXPECT(call, wanted)                                                                       \
    do {                                                                                           \
        long long got_ = (call), wanted_ = (wanted);                                               \
        if (got_ != wanted_) {                                                                     \
            fprintf(stderr, "%s:%d: %s is %lld, not %lld\n", __FILE__, __LINE__, #call, got_,      \
                    wanted_);                                                                      \
            exit(EXIT_FAILURE);                                                                    \
        }                                                                                          \
    } while (0)

#define OK(call) EXPECT(call, 0)
#define SAME_BYTES(a, b, bytes) EXPECT(memcmp(a, b, bytes), 0)

// spin(nanoseconds) waits, and total(out, a, b, c, d) stores the sum of its parameters' words.
static const char kernels_ptx[] =
    ".version 6.0\n.target sm_60\n.address_size 64\n"
    ".visible .entry spin(.param .u64 duration)\n{\n"
    "  .reg .u64 %end, %now;\n  .reg .pred %early;\n"
    "  ld.param.u64 %end, [duration];\n"
    "  mov.u64 %now, %globaltimer;\n  add.u64 %end, %end, %now;\n"
    "again:\n  mov.u64 %now, %globaltimer;\n"
    "  setp.lt.u64 %early, %now, %end;\n  @%early bra again;\n  ret;\n}\n"
    ".visible .entry total(.param .u64 out, .param .u8 a, .param .u64 b, .param .u16 c,\n"
    "                      .param .align 4 .b8 d[12])\n{\n"
    "  .reg .u64 %out, %wide;\n  .reg .u32 %sum, %low, %high;\n"
    "  ld.param.u8 %sum, [a];\n"
    "  ld.param.u64 %wide, [b];\n  mov.b64 {%low, %high}, %wide;\n"
    "  add.u32 %sum, %sum, %low;\n  add.u32 %sum, %sum, %high;\n"
    "  ld.param.u16 %low, [c];\n  add.u32 %sum, %sum, %low;\n"
    "  ld.param.u32 %low, [d];\n  add.u32 %sum, %sum, %low;\n"
    "  ld.param.u32 %low, [d+4];\n  add.u32 %sum, %sum, %low;\n"
    "  ld.param.u32 %low, [d+8];\n  add.u32 %sum, %sum, %low;\n"
    "  ld.param.u64 %out, [out];\n  cvta.to.global.u64 %out, %out;\n"
    "  st.global.u32 [%out], %sum;\n  ret;\n}\n";

// The parameters of total, as the kernel lays them out.
struct terms {
    CUdeviceptr out;
    uint8_t a;
    uint64_t b;
    uint16_t c;
    uint32_t d[3];
};

#define LISTED(terms) ((void *[]){&(terms).out, &(terms).a, &(terms).b, &(terms).c, (terms).d})

static inline struct terms random_terms(CUdeviceptr out)
{
    return (struct terms){out,
                          (uint8_t)random(),
                          (uint64_t)random() << 32 | (uint64_t)random(),
                          (uint16_t)random(),
                          {(uint32_t)random(), 1, (uint32_t)random()}};
}

static inline uint32_t sum_of(struct terms t)
{
    return t.a + (uint32_t)t.b + (uint32_t)(t.b >> 32) + t.c + t.d[0] + t.d[1] + t.d[2];
}

static inline void *scramble(void *memory, size_t bytes)
{
    uint64_t state = (uint64_t)random();
    for (size_t i = 0; i < bytes; i++) {
        state = state * 6364136223846793005 + 1;
        ((uint8_t *)memory)[i] = (uint8_t)(state >> 56);
    }
    return memory;
}

static inline CUcontext open_context(void)
{
    CUcontext context;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    return context;
}

static inline CUfunction load_kernel(const char *name)
{
    CUmodule module;
    CUfunction function;
    OK(cuModuleLoadData(&module, kernels_ptx));
    OK(cuModuleGetFunction(&function, module, name));
    return function;
}

static inline CUresult launch_one(CUfunction function, CUstream stream, void **parameters)
{
    return cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, parameters, NULL);
}

static inline CUdeviceptr new_memory(size_t bytes)
{
    CUdeviceptr memory;
    OK(cuMemAlloc_v2(&memory, bytes));
    return memory;
}

static inline void *new_pinned(size_t bytes)
{
    void *memory;
    OK(cuMemAllocHost_v2(&memory, bytes));
    return memory;
}

static inline CUstream new_stream(void)
{
    CUstream stream;
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

static inline uint32_t word_at(CUdeviceptr address)
{
    uint32_t word;
    OK(cuMemcpyDtoH_v2(&word, address, sizeof word));
    return word;
}

void exercise_copies(void);
void exercise_volumes(void);
void exercise_fills(void);
void exercise_pinned(void);
void exercise_launches(void);
void exercise_loading(void);
void exercise_graphs(void);
void exercise_threads(void);

// Loads a file that has the kernel total in each way that takes its kind, and runs it.
void exercise_file(const char *path);
