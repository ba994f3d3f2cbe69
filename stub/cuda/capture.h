// Keeps the stub's own calls from disturbing stream capture.
#pragma once

#include <stdbool.h>

#include "core/backend.h"
#include "driver.h"

// In a _ptsz function the null stream is the thread's own. This names it for use in any function.
static inline CUstream stream_or_per_thread(CUstream stream)
{
    return stream ? stream : CU_STREAM_PER_THREAD;
}

static inline CUstream stream_or_legacy(CUstream stream)
{
    return stream ? stream : CU_STREAM_LEGACY;
}

// A stream that cannot be asked is left to the driver too, which will refuse it.
static inline bool may_be_capturing(CUstream stream)
{
    CUstreamCaptureStatus status;
    return CALL_CUDA(cuStreamIsCapturing, stream, &status) != CUDA_SUCCESS ||
           status != CU_STREAM_CAPTURE_STATUS_NONE;
}
