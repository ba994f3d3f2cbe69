// TLS 1.3 through the client host's OpenSSL, which is loaded with dlopen only for a tls:// address.
#include <dlfcn.h>
#include <stdlib.h>

#include "client.h"

enum {
    VERIFY_PEER = 1,
    SET_READ_AHEAD = 41,
    SET_SERVER_NAME = 55,
    SET_LOWEST_VERSION = 123,
    TLS_1_3 = 0x0304,
    BIO_FLUSH = 11,
    BIO_SOURCE_SINK = 0x0400,
};

// All of these are the same from OpenSSL 1.1.1 on.
#define OPENSSL(X)                                                                                 \
    X(void *, BIO_get_data, void *)                                                                \
    X(void *, BIO_meth_new, int, const char *)                                                     \
    X(int, BIO_meth_set_ctrl, void *, long (*)(void *, int, long, void *))                         \
    X(int, BIO_meth_set_read, void *, int (*)(void *, char *, int))                                \
    X(int, BIO_meth_set_write, void *, int (*)(void *, const char *, int))                         \
    X(void *, BIO_new, void *)                                                                     \
    X(void, BIO_set_data, void *, void *)                                                          \
    X(void, BIO_set_init, void *, int)                                                             \
    X(void, ERR_clear_error, void)                                                                 \
    X(int, OPENSSL_init_ssl, uint64_t, void *)                                                     \
    X(long, SSL_CTX_ctrl, void *, int, long, void *)                                               \
    X(int, SSL_CTX_load_verify_locations, void *, const char *, const char *)                      \
    X(void *, SSL_CTX_new, void *)                                                                 \
    X(int, SSL_CTX_set_default_verify_paths, void *)                                               \
    X(void, SSL_CTX_set_verify, void *, int, void *)                                               \
    X(int, SSL_connect, void *)                                                                    \
    X(long, SSL_ctrl, void *, int, long, const void *)                                             \
    X(void, SSL_free, void *)                                                                      \
    X(void *, SSL_get0_param, void *)                                                              \
    X(long, SSL_get_verify_result, void *)                                                         \
    X(void *, SSL_new, void *)                                                                     \
    X(int, SSL_read, void *, void *, int)                                                          \
    X(int, SSL_set1_host, void *, const char *)                                                    \
    X(void, SSL_set_bio, void *, void *, void *)                                                   \
    X(int, SSL_write, void *, const void *, int)                                                   \
    X(void *, TLS_client_method, void)                                                             \
    X(int, X509_VERIFY_PARAM_set1_ip_asc, void *, const char *)                                    \
    X(const char *, X509_verify_cert_error_string, long)

#define DECLARE(type, name, ...) static type (*name)(__VA_ARGS__);
OPENSSL(DECLARE)

// Our threads use OpenSSL until the process is gone, so it must not clean up at exit.
#define NO_EXIT_HANDLER 0x80000

// A custom BIO, because OpenSSL's socket BIO would raise SIGPIPE in the application.
static void *socket_method;

static int read_socket(void *bio, char *data, int bytes)
{
    return (int)socket_receive(((struct channel *)BIO_get_data(bio))->fd, data, (size_t)bytes, 0);
}

static int write_socket(void *bio, const char *data, int bytes)
{
    return (int)socket_send(((struct channel *)BIO_get_data(bio))->fd, data, (size_t)bytes, 0);
}

static long control_socket(void *bio, int command, long number, void *pointer)
{
    (void)bio;
    (void)number;
    (void)pointer;
    return command == BIO_FLUSH;
}

static bool load(void)
{
    void *openssl = dlopen("libssl.so.3", RTLD_LAZY);
    if (!openssl)
        openssl = dlopen("libssl.so.1.1", RTLD_LAZY);
    if (!openssl)
        return false;
#define LOAD(type, name, ...)                                                                      \
    name = dlsym(openssl, #name);                                                                  \
    if (!name)                                                                                     \
        return false;
    OPENSSL(LOAD)
    if (!OPENSSL_init_ssl(NO_EXIT_HANDLER, NULL))
        return false;
    socket_method = BIO_meth_new(BIO_SOURCE_SINK, "prorata");
    return socket_method && BIO_meth_set_read(socket_method, read_socket) &&
           BIO_meth_set_write(socket_method, write_socket) &&
           BIO_meth_set_ctrl(socket_method, control_socket);
}

const char *tls_prepare(struct endpoint *endpoint)
{
    if (!load())
        return "OpenSSL's libssl.so.3 or libssl.so.1.1 was not found; install OpenSSL";
    void *settings = SSL_CTX_new(TLS_client_method());
    endpoint->tls = settings;
    if (!settings || !SSL_CTX_ctrl(settings, SET_LOWEST_VERSION, TLS_1_3, NULL))
        return "this OpenSSL does not support TLS 1.3";
    SSL_CTX_ctrl(settings, SET_READ_AHEAD, 1, NULL);
    SSL_CTX_set_verify(settings, VERIFY_PEER, NULL);
    const char *authority = getenv("PRORATA_TLS_CA");
    bool trusted = authority && *authority
                       ? SSL_CTX_load_verify_locations(settings, authority, NULL)
                       : SSL_CTX_set_default_verify_paths(settings);
    ERR_clear_error();
    return trusted ? NULL : "PRORATA_TLS_CA must name a readable file of PEM certificates";
}

const char *tls_start(const struct endpoint *endpoint, struct channel *channel)
{
    void *ssl = SSL_new(endpoint->tls);
    void *bio = ssl ? BIO_new(socket_method) : NULL;
    channel->tls_layer = (struct tls_layer){SSL_write, SSL_read, ssl};
    if (!bio)
        return "OpenSSL is out of memory";
    BIO_set_data(bio, channel);
    BIO_set_init(bio, 1);
    SSL_set_bio(ssl, bio, bio);
    bool named =
        X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), endpoint->host) ||
        (SSL_set1_host(ssl, endpoint->host) && SSL_ctrl(ssl, SET_SERVER_NAME, 0, endpoint->host));
    bool connected = named && SSL_connect(ssl) == 1;
    ERR_clear_error();
    if (connected)
        return NULL;
    long verify_error = SSL_get_verify_result(ssl);
    if (!verify_error)
        return "the TLS handshake failed; check that the worker was started with --tls-cert";
    static _Thread_local char reason[256];
    snprintf(reason, sizeof reason,
             "%s; the worker's certificate must name that host, and be signed by a CA of the "
             "system, of --tls-ca or of PRORATA_TLS_CA",
             X509_verify_cert_error_string(verify_error));
    return reason;
}

void tls_end(struct channel *channel)
{
    if (channel->tls_layer.state)
        SSL_free(channel->tls_layer.state);
}
