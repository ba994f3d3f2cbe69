// The decision on a request for memory.
#pragma once

#include "core/records.h"
#include "driver.h"

// Charges `bytes` to a share, if need be after reclaiming. A NULL share admits anything.
CUresult admit(struct share *share, uint64_t bytes, enum nvml_visibility visibility);

// Admits a record's bytes in the calling thread's context, and fills in its share and context.
CUresult admit_in_context(struct record *record);

// Gives up what the process is charged for and does not use.
void reclaim(struct share *share);

// Counts and reports a refusal, and returns CUDA_ERROR_OUT_OF_MEMORY.
CUresult report_out_of_memory(struct share *share, uint64_t bytes);

// Records something that has been admitted and made. If host memory is short it returns false, and
// the caller must undo the making and then retire the record.
bool track(struct record record);

// Credits what a record stood for.
void release_record(const struct record *record);

// Ends a call that frees something whose record has been taken. The record must be taken before the
// call: once the driver has an address back, another thread may be given it.
CUresult finish_free(CUresult result, const struct record *taken);
