// Times a remote GPU, in alternation with a bare connection to a child of its own. Prints lines of
// a name and a number, several of each name. Given a certificate and its key, it compares copies
// with a TLS stream, and otherwise with plain TCP. Calls are always compared with TCP's round trip.
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "../../../include/util.h"
#include "../../../tools/cuda-exercise/exercise.h"

enum { ROUNDS = 11, CALLS = 1000, LARGE = 64 << 20, SMALL = 32, BATCH = 400, KERNEL_NS = 100000 };

// OpenSSL, whose headers the benchmark does not need.
void *TLS_method(void);
void *SSL_CTX_new(void *method);
int SSL_CTX_use_certificate_chain_file(void *settings, const char *path);
int SSL_CTX_use_PrivateKey_file(void *settings, const char *path, int pem);
int SSL_CTX_set_ciphersuites(void *settings, const char *names);
void *SSL_new(void *settings);
void SSL_set_read_ahead(void *ssl, int enabled);
int SSL_set_fd(void *ssl, int fd);
int SSL_accept(void *ssl);
int SSL_connect(void *ssl);
int SSL_read(void *ssl, void *data, int bytes);
int SSL_write(void *ssl, const void *data, int bytes);

// A connection to a child process.
struct peer {
    int fd;
    void *ssl; // NULL for plain TCP
};

static char *buffer;

static void move(struct peer peer, bool out, char *data, size_t bytes)
{
    for (ssize_t moved; bytes; data += moved, bytes -= (size_t)moved) {
        if (peer.ssl)
            moved =
                out ? SSL_write(peer.ssl, data, (int)bytes) : SSL_read(peer.ssl, data, (int)bytes);
        else
            moved = out ? send(peer.fd, data, bytes, 0) : recv(peer.fd, data, bytes, MSG_WAITALL);
        if (moved <= 0)
            _exit(EXIT_FAILURE);
    }
}

// A request is small. It says how much follows it, and how much is to come back.
static void exchange(struct peer peer, size_t up, size_t down)
{
    move(peer, true, (char *)(size_t[SMALL / sizeof(size_t)]){up, down}, SMALL);
    move(peer, true, buffer, up);
    move(peer, false, buffer, down);
}

// It has the cipher that a worker chooses on a processor with AES instructions.
static void *start_tls(int fd, bool is_server, const char *certificate, const char *key)
{
    void *settings = SSL_CTX_new(TLS_method());
    EXPECT(SSL_CTX_use_certificate_chain_file(settings, certificate), 1);
    EXPECT(SSL_CTX_use_PrivateKey_file(settings, key, 1), 1);
    EXPECT(SSL_CTX_set_ciphersuites(settings, "TLS_AES_128_GCM_SHA256"), 1);
    void *ssl = SSL_new(settings);
    SSL_set_read_ahead(ssl, 1);
    EXPECT(SSL_set_fd(ssl, fd), 1);
    EXPECT(is_server ? SSL_accept(ssl) : SSL_connect(ssl), 1);
    return ssl;
}

// With no certificate the connection is plain TCP.
static struct peer start_peer(const char *certificate, const char *key)
{
    struct sockaddr_in address = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    OK(bind(listener, (void *)&address, sizeof address) || listen(listener, 1));
    OK(getsockname(listener, (void *)&address, &(socklen_t){sizeof address}));
    bool child = fork() == 0;
    struct peer peer = {child ? accept(listener, NULL, NULL) : socket(AF_INET, SOCK_STREAM, 0),
                        NULL};
    OK(!child && connect(peer.fd, (void *)&address, sizeof address));
    OK(setsockopt(peer.fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
    if (certificate)
        peer.ssl = start_tls(peer.fd, child, certificate, key);
    buffer = scramble(buffer ? buffer : malloc(LARGE), LARGE);
    for (size_t request[SMALL / sizeof(size_t)]; child; move(peer, true, buffer, request[1])) {
        move(peer, false, (char *)request, SMALL);
        move(peer, false, buffer, request[0]);
    }
    return peer;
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

static void time_calls(struct peer tcp)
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
        double raw = TIME(now_ns, CALLS, exchange(tcp, 0, SMALL));
        report("tcp-round-trip-ns", raw);
        report("call/round-trip", TIME(now_ns, CALLS, OK(cuMemGetInfo_v2(&free, &all))) / raw);
        report("sync/round-trip", TIME(now_ns, CALLS, OK(cuCtxSynchronize())) / raw);
    }
    EXPECT(word_at(terms.out), sum_of(terms));
}

static void time_copies(struct peer bare)
{
    CUdeviceptr memory = new_memory(LARGE);
    char *pinned = memset(new_pinned(LARGE), 1, LARGE);
    for (int round = 0; round < ROUNDS; round++) {
        double up = TIME(now_ns, 1, exchange(bare, LARGE, SMALL));
        report("bare-GB/s", LARGE / up);
        report("upload-%", 100 * up / TIME(now_ns, 1, OK(cuMemcpyHtoD_v2(memory, buffer, LARGE))));
        report("async-upload-%", 100 * up /
                                     TIME(now_ns, 1,
                                          OK(cuMemcpyHtoDAsync_v2(memory, pinned, LARGE, NULL) ||
                                             cuCtxSynchronize())));
        double down = TIME(now_ns, 1, exchange(bare, 0, LARGE));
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
    if (argc == 2 && strcmp(argv[1], "delayed") == 0) {
        open_context();
        time_batches();
        return EXIT_SUCCESS;
    }
    struct peer tcp = start_peer(NULL, NULL);
    struct peer bare = argc == 3 ? start_peer(argv[1], argv[2]) : tcp;
    open_context();
    time_calls(tcp);
    time_copies(bare);
    return EXIT_SUCCESS;
}
