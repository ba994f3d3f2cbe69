// Checks the event and capture behavior that the stub's kernel timer relies on.
#include "../cuda-load/spin.h"
#include "answers.h"

#include "abi/cuda_launches.h"

static CUfunction spin;
static CUevent events[3];

static CUresult launch(uint64_t ns, CUstream stream)
{
    return cuLaunchKernel(spin, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&ns}, NULL);
}

static long long nanoseconds(CUevent start, CUevent end)
{
    float ms = 0;
    cuEventSynchronize(end);
    cuEventElapsedTime(&ms, start, end);
    return (long long)(ms * 1e6);
}

static void ask_intervals(CUstream stream)
{
    launch(50000000, stream);
    cuEventRecord(events[0], stream);
    for (int i = 0; i < 200; i++)
        launch(20000, stream);
    cuEventRecord(events[1], stream);
    answer("query-work-in-flight", cuEventQuery(events[1]));
    answer("time-work-in-flight", cuEventElapsedTime(&(float){0}, events[0], events[1]));
    answer("~ns-between-kernels", nanoseconds(events[0], events[1]) / 200 - 20000);

    launch(300000000, stream);
    cuEventRecord(events[0], stream);
    int depth = 0;
    while (depth < 100000 && launch(0, stream) == CUDA_SUCCESS &&
           cuEventQuery(events[0]) == CUDA_ERROR_NOT_READY)
        depth++;
    answer("~launches-that-a-queue-holds", depth);
    cuStreamSynchronize(stream);
}

// The stub makes all of these calls while the application is capturing.
static void ask_under_capture(CUstream stream, CUstream other)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    CUgraph graph;
    CUevent made;
    CUcontext context;
    cuEventRecord(events[0], stream);
    cuEventRecord(events[1], stream);
    cuEventRecord(events[2], NULL);
    cuCtxSynchronize();
    cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    answer("record-beside-a-capture", cuEventRecord(events[0], other));
    answer("context-of-a-stream-beside-a-capture", cuStreamGetCtx(other, &context));
    answer("interval-beside-a-capture", cuEventElapsedTime(&(float){0}, events[1], events[2]));
    cuThreadExchangeStreamCaptureMode(&mode);
    answer("relaxed-query-of-an-older-event", cuEventQuery(events[1]));
    answer("relaxed-query-of-a-legacy-event", cuEventQuery(events[2]));
    answer("relaxed-interval-of-older-events",
           cuEventElapsedTime(&(float){0}, events[1], events[2]));
    answer("relaxed-making-of-an-event", cuEventCreate(&made, 0));
    cuThreadExchangeStreamCaptureMode(&mode);
    answer("end-capture-after-those", cuStreamEndCapture(stream, &graph));
}

void ask_timing(void)
{
    CUmodule module;
    CUstream blocking;
    CUstream other;
    answer("load-the-spin-kernel", cuModuleLoadData(&module, spin_ptx));
    cuModuleGetFunction(&spin, module, "spin");
    cuStreamCreate(&blocking, 0);
    cuStreamCreate(&other, CU_STREAM_NON_BLOCKING);
    for (int i = 0; i < 3; i++)
        cuEventCreate(&events[i], 0);
    ask_intervals(other);
    ask_under_capture(blocking, other);
}
