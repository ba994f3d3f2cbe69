// The rate of copies between the host and the GPU.
#include <stdlib.h>
#include <string.h>

#include "experiment.h"

enum { ROUNDS = 3 };
enum direction { IN = 1, OUT = 2, BOTH = IN | OUT };

// The first half of each side goes to the GPU, and the second half comes from it.
struct buffers {
    char *host;
    CUdeviceptr gpu;
    size_t bytes;
    CUstream in, out;
};

static void time_copy(const char *kind, const struct buffers *b, enum direction direction)
{
    static const char *const names[] = {[IN] = "in", [OUT] = "out", [BOTH] = "both"};
    uint64_t began = now();
    if (direction & IN)
        MUST(cuMemcpyHtoDAsync_v2(b->gpu, b->host, b->bytes, b->in));
    if (direction & OUT)
        MUST(cuMemcpyDtoHAsync_v2(b->host + b->bytes, b->gpu + b->bytes, b->bytes, b->out));
    uint64_t queued = now();
    MUST(cuStreamSynchronize(b->in));
    MUST(cuStreamSynchronize(b->out));
    REPORT("copy memory=%s direction=%s bytes=%zu queue_ns=%lu ns=%lu", kind, names[direction],
           direction == BOTH ? 2 * b->bytes : b->bytes, queued - began, now() - began);
}

void time_copies(const char *kind, char *host, size_t bytes)
{
    struct buffers b = {host, 0, bytes, new_stream(), new_stream()};
    MUST(cuMemAlloc_v2(&b.gpu, 2 * bytes));
    MUST(cuMemsetD8_v2(b.gpu, 'g', 2 * bytes));
    MUST(cuCtxSynchronize());
    memset(host, 'h', 2 * bytes);
    for (int round = 0; round < ROUNDS; round++)
        for (enum direction direction = IN; direction <= BOTH; direction++)
            time_copy(kind, &b, direction);

    char arrived;
    MUST(cuMemcpyDtoH_v2(&arrived, b.gpu + bytes - 1, 1));
    if (arrived != 'h' || host[2 * bytes - 1] != 'g')
        fail("a copy of %s memory did not arrive", kind);
    MUST(cuMemFree_v2(b.gpu));
    MUST(cuStreamDestroy_v2(b.in));
    MUST(cuStreamDestroy_v2(b.out));
}

// Copies follow each other with no gap, and are timed on the GPU.
void link_rate(char **arguments)
{
    const size_t piece = 64 << 20;
    size_t pieces = number(arguments[0]) / piece;
    void *host;
    CUdeviceptr gpu;
    CUevent start;
    CUevent end;
    float milliseconds;
    open_context();
    CUstream stream = new_stream();
    MUST(cuMemHostAlloc(&host, piece, 0));
    MUST(cuMemAlloc_v2(&gpu, piece));
    MUST(cuEventCreate(&start, 0));
    MUST(cuEventCreate(&end, 0));
    MUST(cuEventRecord(start, stream));
    for (size_t i = 0; i < pieces; i++)
        MUST(cuMemcpyHtoDAsync_v2(gpu, host, piece, stream));
    MUST(cuEventRecord(end, stream));
    MUST(cuStreamSynchronize(stream));
    MUST(cuEventElapsedTime(&milliseconds, start, end));
    REPORT("link bytes=%zu ns=%lu", pieces * piece, (uint64_t)(milliseconds * 1e6));
}

void host_copies(char **arguments)
{
    size_t bytes = number(arguments[0]);
    void *host;
    open_context();
    uint64_t ns = TIMED(MUST(cuMemHostAlloc(&host, 2 * bytes, 0)));
    REPORT("pin bytes=%zu ns=%lu", 2 * bytes, ns);
    time_copies("pinned", host, bytes);
    MUST(cuMemFreeHost(host));

    host = malloc(2 * bytes);
    if (!host)
        unsupported("the host cannot allocate %zu bytes", 2 * bytes);
    time_copies("pageable", host, bytes);
    free(host);
}
