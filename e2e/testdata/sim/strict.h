// What the cases of the option strict-memory share. Most queue their work behind a gate, so that
// they do not depend on how fast the host is.
#pragma once

#include "../../../include/abi/cuda_checkpoint.h"
#include "../../../include/abi/cuda_frameworks.h"
#include "../../../include/abi/cuda_green.h"
#include "../../../include/abi/cuda_sharing.h"
#include "../../../include/abi/cuda_volumes.h"
#include "cases.h"

#define STRICT "h100:2,strict-memory"
#define STRICT_CASE(name) CASE_ON(STRICT, name)

#define MS 1000000LL
#define POISON 0xa5a5a5a5a5a5a5a5ULL
#define READ_ONLY CU_MEM_ACCESS_FLAGS_PROT_READ
#define READ_WRITE CU_MEM_ACCESS_FLAGS_PROT_READWRITE

long long clock_ns(void);
CUstream side_stream(void);
CUevent record_on(CUstream stream);
CUcontext primary_of(int ordinal);

// Holds up a stream's later work until open_gate, by a kernel that waits for device 1.
void close_gate(CUstream stream);
void open_gate(void);

CUresult add(CUdeviceptr address, uint64_t bytes, uint64_t stride, uint64_t value, uint64_t ns,
             CUstream stream);

// Reads a word by a synchronous copy.
uint64_t word_at(CUdeviceptr address);

CUdeviceptr allocated(size_t bytes);
CUdeviceptr zeroed(size_t bytes);
uint64_t *pinned(size_t bytes);

// Reserves a range, and maps chunks of device 0 into it, which that device may read and write.
CUdeviceptr mapped(size_t chunk_bytes, size_t count);
CUresult set_access(CUdeviceptr address, size_t bytes, int ordinal, CUmemAccess_flags flags);

// Runs `prorata sim fault` on GPU 0.
void inject(const char *fault);
