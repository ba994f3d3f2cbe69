// Admission control for memory: charge before the driver call, track the result, credit on free.
#pragma once

#include "core/records.h"
#include "driver.h"

// Charges `bytes` to a share, reclaiming unused memory first if they do not fit. A NULL share
// admits anything.
CUresult admit(struct share *share, uint64_t bytes, enum nvml_visibility visibility);

// Admits a record's bytes in the calling thread's context, and fills in its share and context.
CUresult admit_in_context(struct record *record);

// Releases memory that the process is charged for but does not use.
void reclaim(struct share *share);

// Counts and logs a rejected allocation, and returns CUDA_ERROR_OUT_OF_MEMORY.
CUresult report_out_of_memory(struct share *share, uint64_t bytes);

// Tracks an allocation that the driver has made. If host memory runs out it returns false, and the
// caller must free the allocation and then call release_record.
bool track(struct record record);

// Credits the memory of a record.
void release_record(const struct record *record);

// Completes a free: credits the record on success, and restores it on failure. The record must be
// taken before the driver call, because the driver may at once give the address to another thread.
CUresult finish_free(CUresult result, const struct record *taken);
