// Helpers for default streams and graph capture.
#pragma once

#include <stdbool.h>

#include "core/backend.h"
#include "core/records.h"
#include "driver.h"

// Takes the record of the capture that began on a stream, before a call that may end it. Its kind
// is zero if there is none. The caller passes it to finish_free.
struct record capture_take_record(CUstream stream);

// Stops counting a capture whose record has been released.
void capture_note_ended(void);

// The null stream means the per-thread default stream in a _ptsz or _ptds function, and the legacy
// stream in any other. These return an explicit handle, which means the same in every function.
static inline CUstream stream_or_per_thread(CUstream stream)
{
    return stream ? stream : CU_STREAM_PER_THREAD;
}

static inline CUstream stream_or_legacy(CUstream stream)
{
    return stream ? stream : CU_STREAM_LEGACY;
}

// A stream that cannot be queried counts as capturing too, which leaves the driver to reject it.
static inline bool may_be_capturing(CUstream stream)
{
    CUstreamCaptureStatus status;
    return CALL_CUDA(cuStreamIsCapturing, stream, &status) != CUDA_SUCCESS ||
           status != CU_STREAM_CAPTURE_STATUS_NONE;
}
