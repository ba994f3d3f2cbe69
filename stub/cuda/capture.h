// Helpers for default streams and graph capture.
#pragma once

#include <stdbool.h>

#include "core/backend.h"
#include "driver.h"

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
