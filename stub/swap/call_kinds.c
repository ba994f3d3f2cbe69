#include "call_kinds.h"

#include <fnmatch.h>
#include <stddef.h>

// The patterns are applied only to the names in cuda_functions.h.
static const struct {
    enum call_kind kind;
    const char *patterns[16];
} rules[] = {
    {CALL_BEGINS_CAPTURE, {"cuStreamBeginCapture*"}},
    {CALL_ENDS_CAPTURE, {"cuStreamEndCapture*"}},
    {CALL_OPENS_CONTEXT, {"cuCtxCreate", "cuDevicePrimaryCtxRetain"}},
    {CALL_CLOSES_STREAM, {"cuStreamDestroy"}},
    {CALL_CLOSES_CONTEXT,
     {"cuCtxDestroy", "cuCtxDetach", "cuDevicePrimaryCtxRelease", "cuDevicePrimaryCtxReset",
      "cuGreenCtxDestroy"}},

    // Monitors and health checks must not swap anybody in.
    {CALL_PASSIVE,
     {"cuInit", "cuDriverGetVersion", "cuGetError*", "cuGetProcAddress", "cuGetExportTable",
      "cuDeviceGet*", "cuDeviceTotalMem", "cuDeviceComputeCapability", "cuDeviceCanAccessPeer",
      "cuDevicePrimaryCtxGetState", "cuMemGetInfo", "cuMemGetAllocationGranularity",
      "cuMemPoolGetAttribute", "cuModuleGetLoadingMode"}},
    {CALL_PASSIVE,
     {"cuCtxGet*", "cuCtxSetCurrent", "cuCtxPushCurrent", "cuCtxPopCurrent", "cuStreamGet*",
      "cuStreamIsCapturing", "cuThreadExchangeStreamCaptureMode"}},
    // A process that is swapped out has no work in flight, and many poll for it.
    {CALL_PASSIVE,
     {"cuCtxSynchronize", "cuStreamSynchronize", "cuStreamQuery", "cuEventSynchronize",
      "cuEventQuery", "cuEventElapsedTime"}},
    // Stopping a swapped-out job must not swap another one out.
    {CALL_PASSIVE,
     {"cuMemFree", "cuMemFreeAsync", "cuMemFreeHost", "cuMemHostUnregister", "cuMemUnmap",
      "cuMemRelease", "cuMemAddressFree", "cuMemPoolTrimTo", "cuDeviceGraphMemTrim",
      "cuIpcCloseMemHandle", "cuModuleUnload", "cuLibraryUnload"}},
    {CALL_PASSIVE,
     {"cuEventDestroy", "cuGraphDestroy", "cuGraphExecDestroy", "cuArrayDestroy",
      "cuMipmappedArrayDestroy", "cuMemPoolDestroy", "cuLinkDestroy", "cuTexObjectDestroy",
      "cuSurfObjectDestroy"}},
};

enum call_kind call_kind_of(const char *name)
{
    for (size_t i = 0; i < sizeof rules / sizeof *rules; i++)
        for (const char *const *pattern = rules[i].patterns; *pattern; pattern++)
            if (fnmatch(*pattern, name, 0) == 0)
                return rules[i].kind;
    return CALL_WAKING;
}
