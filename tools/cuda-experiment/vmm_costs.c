// The time that VMM calls take, and how soon memory that one process releases serves another.
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "experiment.h"

enum { MAX_CHUNKS = 256, ROUNDS = 2 };
enum call { CREATE, MAP, SET_ACCESS, UNMAP, RELEASE, CALLS };

static void report_times(enum call call, size_t bytes, int round, const uint64_t *ns, size_t count)
{
    static const char *const names[CALLS] = {"create", "map", "set-access", "unmap", "release"};
    printf("vmm call=%s chunk_bytes=%zu round=%d ns=", names[call], bytes, round);
    for (size_t i = 0; i < count; i++)
        printf("%s%lu", i ? "," : "", ns[i]);
    REPORT("");
}

// The second round takes memory that the driver may still be clearing after the first.
void vmm_costs(char **arguments)
{
    static CUmemGenericAllocationHandle chunks[MAX_CHUNKS];
    static uint64_t ns[CALLS][MAX_CHUNKS];
    size_t bytes = number(arguments[0]);
    size_t count = number(arguments[1]);
    if (!count || count > MAX_CHUNKS)
        fail("give 1 to %d chunks", MAX_CHUNKS);
    open_context();
    CUdeviceptr base = reserve_addresses(count * bytes);
    for (int round = 1; round <= ROUNDS; round++) {
        for (size_t i = 0; i < count; i++) {
            ns[CREATE][i] = TIMED(chunks[i] = create_chunk(bytes));
            ns[MAP][i] = TIMED(MUST(cuMemMap(base + i * bytes, bytes, 0, chunks[i], 0)));
            ns[SET_ACCESS][i] = TIMED(MUST(allow_access(base + i * bytes, bytes)));
            MUST(cuMemsetD8_v2(base + i * bytes, 1, 4096));
            MUST(cuCtxSynchronize());
        }
        for (size_t i = 0; i < count; i++) {
            ns[UNMAP][i] = TIMED(MUST(cuMemUnmap(base + i * bytes, bytes)));
            ns[RELEASE][i] = TIMED(MUST(cuMemRelease(chunks[i])));
        }
        for (enum call call = CREATE; call < CALLS; call++)
            report_times(call, bytes, round, ns[call], count);
    }
}

// It answers each line of input as cuda-load does.
void vmm_churn(char **arguments)
{
    size_t bytes = number(arguments[0]);
    open_context();
    CUdeviceptr address = reserve_addresses(bytes);
    for (uint64_t cycles = 1;; cycles++) {
        map_new_chunk(address, bytes);
        MUST(cuMemUnmap(address, bytes));
        if (poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, 0) <= 0)
            continue;
        char input;
        if (read(STDIN_FILENO, &input, 1) != 1)
            return;
        if (input == '\n')
            REPORT("load launches=%lu clock=%lu", cycles, now());
    }
}

// ---- Handover on a full GPU ----

enum { RELEASES = 3, HEAD_START_US = 20000 };
static const uint64_t handover_timeout_ns = 10000000000;

// Releases one chunk for each message, and keeps the last until it is killed.
static void hold_and_release(int socket, size_t bytes)
{
    open_context();
    CUdeviceptr base = reserve_addresses((RELEASES + 1) * bytes);
    for (size_t i = 0; i <= RELEASES; i++)
        map_new_chunk(base + i * bytes, bytes);
    send_number(socket, 0);
    for (size_t i = 0; i < RELEASES; i++) {
        receive_number(socket);
        usleep(HEAD_START_US); // The taker is retrying by then.
        uint64_t times[2] = {now()};
        MUST(cuMemUnmap(base + i * bytes, bytes));
        times[1] = now();
        send_message(socket, times, sizeof times, -1);
    }
    receive_number(socket);
}

// Returns false if the GPU has no room. The chunk lasts until the process exits.
static bool take_chunk(size_t bytes)
{
    CUmemAllocationProp properties = chunk_properties();
    CUmemGenericAllocationHandle chunk;
    CUresult result = cuMemCreate(&chunk, bytes, &properties, 0);
    if (result != CUDA_ERROR_OUT_OF_MEMORY)
        must(result, "cuMemCreate");
    return result == CUDA_SUCCESS;
}

// Retries until the allocation succeeds, and returns the time at which it did.
static uint64_t retry_chunk(size_t bytes, unsigned *refusals)
{
    uint64_t deadline = now() + handover_timeout_ns;
    for (*refusals = 0; !take_chunk(bytes); ++*refusals) {
        if (now() > deadline)
            fail("memory that another process gave up was not available after 10 s");
        usleep(50);
    }
    return now();
}

void vmm_handover(char **arguments)
{
    size_t bytes = number(arguments[0]);
    int holder;
    int socket = start_peer(hold_and_release, bytes, &holder);
    open_context();
    receive_number(socket);
    // This leaves less than one chunk free, so each further one must come from the holder.
    while (take_chunk(bytes))
        continue;
    REPORT("full free=%zu", free_memory());

    unsigned refusals;
    for (int i = 0; i < RELEASES; i++) {
        uint64_t times[2];
        send_number(socket, 0);
        uint64_t taken = retry_chunk(bytes, &refusals);
        receive_message(socket, times, sizeof times);
        REPORT("handover by=release bytes=%zu release_ns=%lu ns=%ld refusals=%u", bytes,
               times[1] - times[0], (int64_t)(taken - times[0]), refusals);
    }
    uint64_t killed = now();
    MUST_SYS(kill(holder, SIGKILL));
    uint64_t taken = retry_chunk(bytes, &refusals);
    REPORT("handover by=kill bytes=%zu ns=%lu refusals=%u", bytes, taken - killed, refusals);
    MUST_SYS(waitpid(holder, NULL, 0));
}
