// Graph memory, and the rules of capture.
#include "cases.h"

#define GLOBAL CU_STREAM_CAPTURE_MODE_GLOBAL

static CUstream new_stream(unsigned flags)
{
    CUstream stream;
    OK(cuStreamCreate(&stream, flags));
    return stream;
}

static CUgraph allocating_graph(size_t bytes, CUdeviceptr *pointer)
{
    CUgraph graph;
    CUgraphNode node;
    CUgraphNodeParams parameters = {.type = CU_GRAPH_NODE_TYPE_MEM_ALLOC};
    parameters.alloc =
        (CUDA_MEM_ALLOC_NODE_PARAMS){.poolProps = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                                   .location = on_device(0).location},
                                     .bytesize = bytes};
    OK(cuGraphCreate(&graph, 0) || cuGraphAddNode(&node, graph, NULL, 0, &parameters));
    *pointer = parameters.alloc.dptr;
    return graph;
}

CASE(graph_memory_stays_until_it_is_trimmed)
{
    CUdeviceptr pointer;
    CUgraphExec exec, second;
    CUgraph clone, graph = allocating_graph(33 * MiB, &pointer);
    OK(cuGraphInstantiateWithFlags(&exec, graph, 0));
    FAILS(NOT_SUPPORTED, cuGraphInstantiateWithFlags(&second, graph, 0));
    FAILS(NOT_SUPPORTED, cuGraphClone(&clone, graph));
    HELD(0);
    OK(cuGraphUpload(exec, NULL));
    HELD(64 * MiB);
    FAILS(INVALID_VALUE, cuMemFree_v2(pointer));
    OK(cuGraphLaunch(exec, NULL));
    FAILS(INVALID_VALUE, cuGraphLaunch(exec, NULL));
    OK(cuMemFreeAsync(pointer, NULL) || cuGraphExecDestroy(exec) || cuCtxSynchronize());
    HELD(64 * MiB);

    OK(cuGraphInstantiateWithFlags(&exec, graph, CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH));
    OK(cuGraphDestroy(graph) || cuGraphLaunch(exec, NULL) || cuGraphLaunch_ptsz(exec, NULL));
    OK(cuGraphExecDestroy(exec) || cuDeviceGraphMemTrim(0) || cuMemsetD8_v2(pointer, 1, 1));
    HELD(64 * MiB);
    OK(cuMemFree_v2(pointer) || cuDeviceGraphMemTrim(0));
    HELD(0);
    OK(cuGraphInstantiateWithFlags(&exec, allocating_graph(80 * GiB, &pointer), 0));
    FAILS(OUT_OF_MEMORY, cuGraphLaunch(exec, NULL));
}

CASE(one_graph_frees_for_another)
{
    CUdeviceptr pointer;
    CUgraphNode node;
    CUgraphExec taking, freeing;
    CUgraph parent, other, child = allocating_graph(GiB, &pointer);
    OK(cuGraphCreate(&parent, 0) || cuGraphCreate(&other, 0));
    OK(cuGraphAddMemFreeNode(&node, other, NULL, 0, pointer));
    FAILS(INVALID_VALUE, cuGraphAddMemFreeNode(&node, other, NULL, 0, pointer));
    FAILS(INVALID_VALUE, cuGraphAddMemFreeNode(&node, child, NULL, 0, pointer));
    FAILS(NOT_SUPPORTED, cuGraphAddChildGraphNode(&node, parent, NULL, 0, child));
    OK(cuGraphAddNode(&node, parent, NULL, 0,
                      &(CUgraphNodeParams){.type = CU_GRAPH_NODE_TYPE_GRAPH,
                                           .graph = {child, CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE}}));
    FAILS(INVALID_VALUE, cuGraphDestroy(child));
    OK(cuGraphInstantiateWithFlags(&taking, parent, 0) ||
       cuGraphInstantiateWithFlags(&freeing, other, 0));
    FAILS(INVALID_VALUE, cuGraphLaunch(freeing, NULL));
    OK(cuGraphLaunch(taking, NULL) || cuDeviceGraphMemTrim(0));
    HELD(GiB);
    OK(cuGraphLaunch(freeing, NULL) || cuDeviceGraphMemTrim(0));
    HELD(0);
}

CASE(captured_work_waits_for_the_launch)
{
    CUstream stream = new_stream(0);
    CUfunction grow = kernel("grow");
    CUdeviceptr plain, pointer;
    CUgraph graph;
    CUgraphExec exec;
    char back = 0;
    OK(cuMemAlloc_v2(&plain, 1));
    OK(cuStreamBeginCapture_v2(stream, GLOBAL));
    FAILS(INVALID_VALUE, cuMemFreeAsync(plain, stream));
    for (int i = 0; i < 2; i++) {
        OK(cuMemAllocAsync(&pointer, GiB, stream) || cuMemsetD8Async(pointer, 7, 1, stream));
        OK(cuMemcpyDtoHAsync_v2(&back, pointer, 1, stream) || cuMemFreeAsync(pointer, stream));
    }
    OK(launch(grow, 100, stream));
    OK(cuStreamEndCapture(stream, &graph) || cuGraphInstantiateWithFlags(&exec, graph, 0));
    HELD(2 * MiB + 1);
    EQUAL(back, 0);
    OK(cuGraphLaunch(exec, stream) || cuGraphLaunch(exec, stream) || cuStreamSynchronize(stream));
    HELD(2 * MiB + 1 + GiB + 200);
    EQUAL(back, 7);
}

static CUresult allocate(void)
{
    return cuMemAlloc_v2(&(CUdeviceptr){0}, 1);
}

static CUstreamCaptureMode thread_mode;

static CUresult allocate_in_mode(void)
{
    CUstreamCaptureMode mode = thread_mode;
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    CUresult result = allocate();
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    return result;
}

static void ends(CUstream stream, bool ruined)
{
    CUgraph graph;
    EQUAL(cuStreamEndCapture(stream, &graph), ruined ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : 0);
    EQUAL(!graph, ruined);
}

CASE(unsafe_calls_by_mode_and_thread)
{
    // By the capture's mode, and then the calling thread's: global, thread-local, relaxed.
    static const bool refused_here[3][3] = {{1, 1, 0}, {1, 1, 0}, {0, 0, 0}};
    static const bool refused_elsewhere[3][3] = {{1, 0, 0}, {0, 0, 0}, {0, 0, 0}};
    CUstream stream = new_stream(0);
    for (int i = 0; i < 18; i++) {
        bool here = i < 9;
        CUstreamCaptureMode mode = i / 3 % 3;
        thread_mode = i % 3;
        bool refused = (here ? refused_here : refused_elsewhere)[mode][thread_mode];
        OK(cuStreamBeginCapture_v2(stream, mode));
        EQUAL(here ? allocate_in_mode() : elsewhere(allocate_in_mode),
              refused ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : 0);
        ends(stream, refused);
    }
}

// Makes a call during a capture in relaxed mode, which must fail and ruin it all the same.
#define RUINS(error, call)                                                                         \
    OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_RELAXED));                           \
    FAILS(error, call);                                                                            \
    FAILS(STREAM_CAPTURE_INVALIDATED, launch(spin, 0, stream));                                    \
    ends(stream, true)

CASE(calls_that_conflict_with_any_capture)
{
    CUstream stream = new_stream(0), apart = new_stream(CU_STREAM_NON_BLOCKING);
    CUfunction spin = kernel("spin");
    CUstreamCaptureStatus status;
    CUevent event;
    OK(cuEventCreate(&event, 0) || cuEventRecord(event, NULL));
    RUINS(STREAM_CAPTURE_UNSUPPORTED, elsewhere(cuCtxSynchronize));
    RUINS(STREAM_CAPTURE_UNSUPPORTED, cuStreamSynchronize(stream));
    RUINS(STREAM_CAPTURE_IMPLICIT, launch(spin, 0, NULL));
    RUINS(STREAM_CAPTURE_ISOLATION, cuStreamWaitEvent(stream, event, 0));
    RUINS(CAPTURED_EVENT, cuEventRecord(event, stream) ?: cuEventQuery(event));
    FAILS(STREAM_CAPTURE_UNSUPPORTED, cuStreamBeginCapture_v2(NULL, GLOBAL));

    OK(cuEventRecord(event, NULL) || cuStreamBeginCapture_v2(stream, GLOBAL));
    FAILS(ILLEGAL_STATE, cuStreamBeginCapture_v2(stream, GLOBAL));
    FAILS(STREAM_CAPTURE_IMPLICIT, cuStreamIsCapturing(NULL, &status));
    OK(cuStreamIsCapturing(stream, &status));
    EQUAL(status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
    FAILS(STREAM_CAPTURE_UNSUPPORTED, cuEventQuery(event));
    ends(stream, true);

    OK(cuStreamBeginCapture_v2(apart, GLOBAL) || launch(spin, 0, NULL));
    ends(apart, false);
}

static CUstream origin;

static CUresult end_origin(void)
{
    return cuStreamEndCapture(origin, &(CUgraph){0});
}

CASE(captures_end_where_they_began)
{
    CUstream fork = new_stream(0);
    CUfunction spin = kernel("spin");
    CUevent event;
    origin = new_stream(0);
    OK(cuEventCreate(&event, 0));
    for (int joined = 0; joined < 2; joined++) {
        OK(cuStreamBeginCapture_v2(origin, GLOBAL) || cuEventRecord(event, origin));
        OK(cuStreamWaitEvent(fork, event, 0) || launch(spin, HOUR, fork));
        if (joined)
            OK(cuEventRecord(event, fork) || cuStreamWaitEvent(origin, event, 0));
        EQUAL(end_origin(), joined ? 0 : CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
    }
    OK(cuStreamQuery(fork));
    OK(cuStreamBeginCapture_v2(origin, GLOBAL));
    FAILS(STREAM_CAPTURE_WRONG_THREAD, elsewhere(end_origin));

    // A capture does not outlast its stream.
    OK(cuStreamBeginCapture_v2(fork, GLOBAL) || cuStreamDestroy_v2(fork));
    OK(allocate());
}
