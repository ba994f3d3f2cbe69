// Times a remote GPU, turn about with a plain TCP connection to a child of its own. Prints lines of
// a name and a number, several of each name.
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "../../../include/util.h"
#include "../../../tools/cuda-exercise/exercise.h"

enum { ROUNDS = 11, CALLS = 1000, LARGE = 64 << 20, SMALL = 32, BATCH = 400, KERNEL_NS = 100000 };

static int peer;
static char *buffer;

static void move(bool out, void *data, size_t bytes)
{
    ssize_t moved = out ? send(peer, data, bytes, 0) : recv(peer, data, bytes, MSG_WAITALL);
    if (moved != (ssize_t)bytes)
        _exit(moved ? EXIT_FAILURE : EXIT_SUCCESS);
}

// A request is small. It says how much follows it, and how much is to come back.
static void exchange(size_t up, size_t down)
{
    move(true, (size_t[SMALL / sizeof(size_t)]){up, down}, SMALL);
    if (up)
        move(true, buffer, up);
    move(false, buffer, down);
}

static void start_peer(void)
{
    struct sockaddr_in address = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    OK(bind(listener, (void *)&address, sizeof address) || listen(listener, 1));
    OK(getsockname(listener, (void *)&address, &(socklen_t){sizeof address}));
    bool child = fork() == 0;
    peer = child ? accept(listener, NULL, NULL) : socket(AF_INET, SOCK_STREAM, 0);
    OK(!child && connect(peer, (void *)&address, sizeof address));
    OK(setsockopt(peer, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
    buffer = scramble(malloc(LARGE), LARGE);
    for (size_t request[SMALL / sizeof(size_t)]; child; move(true, buffer, request[1])) {
        move(false, request, SMALL);
        if (request[0])
            move(false, buffer, request[0]);
    }
}

static uint64_t cpu_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

#define TIME(clock, count, ...)                                                                    \
    ({                                                                                             \
        uint64_t start_ = clock();                                                                 \
        for (int i_ = 0; i_ < (count); i_++) {                                                     \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
        (double)(clock() - start_) / (count);                                                      \
    })

static void report(const char *name, double value)
{
    printf("%s %f\n", name, value);
}

static void time_calls(void)
{
    CUfunction total = load_kernel("total");
    struct terms terms = random_terms(new_memory(4));
    size_t free, all;
    for (int round = 0; round < ROUNDS; round++) {
        report("launch-ns", TIME(now_ns, CALLS, OK(launch_one(total, NULL, LISTED(terms)))));
        OK(cuCtxSynchronize());
        report("launch-cpu-ns",
               TIME(cpu_ns, 1, TIME(now_ns, 20 * CALLS, OK(launch_one(total, NULL, LISTED(terms))));
                    OK(cuCtxSynchronize())) /
                   (20 * CALLS));
        double raw = TIME(now_ns, CALLS, exchange(0, SMALL));
        report("tcp-round-trip-ns", raw);
        report("call/round-trip", TIME(now_ns, CALLS, OK(cuMemGetInfo_v2(&free, &all))) / raw);
        report("sync/round-trip", TIME(now_ns, CALLS, OK(cuCtxSynchronize())) / raw);
    }
    EXPECT(word_at(terms.out), sum_of(terms));
}

static void time_copies(void)
{
    CUdeviceptr memory = new_memory(LARGE);
    char *pinned = memset(new_pinned(LARGE), 1, LARGE);
    for (int round = 0; round < ROUNDS; round++) {
        double up = TIME(now_ns, 1, exchange(LARGE, SMALL));
        report("tcp-GB/s", LARGE / up);
        report("upload-%", 100 * up / TIME(now_ns, 1, OK(cuMemcpyHtoD_v2(memory, buffer, LARGE))));
        report("async-upload-%", 100 * up /
                                     TIME(now_ns, 1,
                                          OK(cuMemcpyHtoDAsync_v2(memory, pinned, LARGE, NULL) ||
                                             cuCtxSynchronize())));
        double down = TIME(now_ns, 1, exchange(0, LARGE));
        report("download-%",
               100 * down / TIME(now_ns, 1, OK(cuMemcpyDtoH_v2(buffer, memory, LARGE))));
        report("async-download-%", 100 * down /
                                       TIME(now_ns, 1,
                                            OK(cuMemcpyDtoHAsync_v2(pinned, memory, LARGE, NULL) ||
                                               cuCtxSynchronize())));
    }
}

static void time_batches(void)
{
    CUfunction spin = load_kernel("spin");
    void *parameters[] = {&(uint64_t){KERNEL_NS}};
    for (int round = 0; round < ROUNDS; round++) {
        double batch = TIME(now_ns, 1, TIME(now_ns, BATCH, OK(launch_one(spin, NULL, parameters)));
                            OK(cuCtxSynchronize()));
        report("busy-%", 100.0 * BATCH * KERNEL_NS / batch);
        report("delayed-round-trip-us", TIME(now_ns, 5, OK(cuCtxSynchronize())) / 1000);
    }
}

int main(int argc, char **argv)
{
    bool delayed = argc > 1 && strcmp(argv[1], "delayed") == 0;
    if (!delayed)
        start_peer();
    open_context();
    if (delayed) {
        time_batches();
    } else {
        time_calls();
        fflush(stdout);
        time_copies();
    }
    return EXIT_SUCCESS;
}
