// CUDA graphs, which can be built only by stream capture. A graph keeps a list of its copies from
// and to pinned memory, so that the client can transfer their data at each launch.
#include <string.h>

#include "session.h"

enum { MAX_CAPTURE_ENTRIES = 4096 };

// The transfers and allocations of the captures in progress. They are cleared when the last capture
// ends.
static struct {
    uint64_t capture;
    struct transfer transfer;
} transfers[MAX_CAPTURE_ENTRIES];
static struct {
    CUdeviceptr address;
    uint64_t bytes;
} allocations[MAX_CAPTURE_ENTRIES];
static size_t transfer_count, allocation_count;

static _Atomic size_t captures;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

int serve_capture_info(void *stream, int *status, uint64_t *id)
{
    return DRIVER_CALL(cuStreamGetCaptureInfo_v2, stream, (CUstreamCaptureStatus *)status, id, NULL,
                       NULL, NULL);
}

uint64_t capture_of(CUstream stream)
{
    int status;
    uint64_t id = 0;
    bool capturing = captures && !serve_capture_info(stream, &status, &id) && status;
    return capturing ? id + 1 : 0;
}

int capture_transfer(uint64_t capture, const struct region *region, bool to_host)
{
    SCOPED_MUTEX(&mutex);
    size_t own = 0;
    for (size_t i = 0; i < transfer_count; i++)
        own += transfers[i].capture == capture;
    CHECK_OR_FAIL(transfer_count < MAX_CAPTURE_ENTRIES && own < MAX_GRAPH_TRANSFERS, OUT_OF_MEMORY);
    transfers[transfer_count].capture = capture;
    transfers[transfer_count++].transfer = (struct transfer){*region, to_host};
    return CUDA_SUCCESS;
}

static int note_allocation(CUdeviceptr address, size_t bytes, CUstream stream)
{
    if (!capture_of(stream))
        return CUDA_SUCCESS;
    SCOPED_MUTEX(&mutex);
    CHECK_OR_FAIL(allocation_count < MAX_CAPTURE_ENTRIES, OUT_OF_MEMORY);
    allocations[allocation_count].address = address;
    allocations[allocation_count++].bytes = bytes;
    return CUDA_SUCCESS;
}

bool is_captured_memory(CUdeviceptr address, uint64_t bytes)
{
    SCOPED_MUTEX(&mutex);
    for (size_t i = 0; i < allocation_count; i++) {
        if (address >= allocations[i].address &&
            sat_add(address - allocations[i].address, bytes) <= allocations[i].bytes)
            return true;
    }
    return false;
}

int serve_cuMemAllocAsync(CUdeviceptr *address, size_t bytes, void *stream)
{
    TRY(DRIVER_CALL(cuMemAllocAsync, address, bytes, stream));
    return note_allocation(*address, bytes, stream);
}

int serve_cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t bytes, void *pool, void *stream)
{
    TRY(DRIVER_CALL(cuMemAllocFromPoolAsync, address, bytes, pool, stream));
    return note_allocation(*address, bytes, stream);
}

int serve_cuStreamBeginCapture_v2(void *stream, int mode)
{
    TRY(DRIVER_CALL(cuStreamBeginCapture_v2, stream, (CUstreamCaptureMode)mode));
    SCOPED_MUTEX(&mutex);
    captures++;
    return CUDA_SUCCESS;
}

// Removes a capture's transfers, and returns them as a reference-counted list, or NULL if there are
// none.
static int take_transfers(uint64_t capture, struct transfer **list)
{
    SCOPED_MUTEX(&mutex);
    size_t count = 0;
    size_t kept = 0;
    for (size_t i = 0; i < transfer_count; i++)
        count += transfers[i].capture == capture;
    *list = count ? refcounted_new(count * sizeof **list) : NULL;
    for (size_t i = 0; i < transfer_count; i++) {
        if (transfers[i].capture != capture)
            transfers[kept++] = transfers[i];
        else if (*list)
            (*list)[i - kept] = transfers[i].transfer;
    }
    transfer_count = kept;
    if (captures == 1) {
        transfer_count = 0;
        allocation_count = 0;
    }
    if (captures > 0)
        captures--;
    return *list || !count ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

// If a one-way call failed during the capture, the graph is incomplete, so it is discarded.
int serve_cuStreamEndCapture(void *stream, handle *id)
{
    CUgraph graph = NULL;
    SCOPED_REF struct transfer *list = NULL;
    uint64_t capture = capture_of(stream);
    int result = DRIVER_CALL(cuStreamEndCapture, stream, &graph);
    int list_result =
        capture && !capture_of(stream) ? take_transfers(capture, &list) : CUDA_SUCCESS;
    TRY(result);
    if (!list_result && !this_conn->deferred_error.result) {
        *id = handle_new(KIND_GRAPH, graph, list);
        if (*id)
            return CUDA_SUCCESS;
    }
    DRIVER_CALL(cuGraphDestroy, graph);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

int serve_cuGraphClone(handle *clone_id, handle id)
{
    CUgraph clone;
    SCOPED_OBJECT(graph, id, KIND_GRAPH);
    TRY(DRIVER_CALL(cuGraphClone, &clone, graph.driver_handle));
    *clone_id = handle_new(KIND_GRAPH, clone, graph.data);
    CHECK_OR_FAIL(*clone_id, OUT_OF_MEMORY);
    return CUDA_SUCCESS;
}

int serve_graph_nodes(handle id, unsigned *count, handle *list)
{
    SCOPED_OBJECT(graph, id, KIND_GRAPH);
    size_t found = *count;
    TRY(DRIVER_CALL(cuGraphGetNodes, graph.driver_handle, (CUgraphNode *)list, &found));
    for (size_t i = 0; i < min_u64(found, *count); i++) {
        list[i] = handle_child(KIND_NODE, (void *)list[i], id);
        CHECK_OR_FAIL(list[i], OUT_OF_MEMORY);
    }
    *count = (unsigned)found;
    return CUDA_SUCCESS;
}

int serve_cuGraphInstantiateWithFlags(handle *exec_id, handle id, uint64_t flags)
{
    CUgraphExec exec;
    SCOPED_OBJECT(graph, id, KIND_GRAPH);
    TRY(DRIVER_CALL(cuGraphInstantiateWithFlags, &exec, graph.driver_handle, flags));
    *exec_id = handle_new(KIND_EXEC, exec, graph.data);
    CHECK_OR_FAIL(*exec_id, OUT_OF_MEMORY);
    return CUDA_SUCCESS;
}

// The client has cached the executable graph's transfers, so an update must not change them. The
// application then instantiates the graph again, as after any update that fails.
int serve_update_graph(handle exec_id, handle graph_id, int *outcome)
{
    SCOPED_OBJECT(exec, exec_id, KIND_EXEC);
    SCOPED_OBJECT(graph, graph_id, KIND_GRAPH);
    size_t bytes = refcounted_size(exec.data);
    *outcome = CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED;
    CHECK_OR_FAIL(bytes == refcounted_size(graph.data) &&
                      (!bytes || memcmp(exec.data, graph.data, bytes) == 0),
                  GRAPH_EXEC_UPDATE_FAILURE);
    CUgraphExecUpdateResultInfo info = {.result = CU_GRAPH_EXEC_UPDATE_ERROR};
    int result = DRIVER_CALL(cuGraphExecUpdate_v2, exec.driver_handle, graph.driver_handle, &info);
    *outcome = (int)info.result;
    return result;
}

int serve_graph_transfers(handle id, unsigned *count, struct transfer *list)
{
    SCOPED_OBJECT(exec, id, KIND_EXEC);
    size_t found = refcounted_size(exec.data) / sizeof *list;
    CHECK_ARGUMENT(found <= *count);
    const struct transfer *stored = exec.data;
    for (size_t i = 0; i < found; i++)
        list[i] = stored[i];
    *count = (unsigned)found;
    return CUDA_SUCCESS;
}

// The graph holds addresses in pinned mirrors, so each of those must still exist.
int serve_cuGraphLaunch(handle id, void *stream)
{
    SCOPED_OBJECT(exec, id, KIND_EXEC);
    const struct transfer *list = exec.data;
    for (size_t i = 0; i < refcounted_size(list) / sizeof *list; i++) {
        SCOPED_OBJECT(pinned, list[i].region.place.pinned, KIND_PINNED);
    }
    return DRIVER_CALL(cuGraphLaunch, exec.driver_handle, stream);
}
