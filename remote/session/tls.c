// The record layer of TLS 1.3 (RFC 8446, section 5), so that a client's data does not pass through
// the worker. Any record but application data, such as an alert or a key update, ends the
// connection.
#include "tls.h"

#include <dlfcn.h>
#include <string.h>

#include "../scope.h"

enum {
    AES_128_GCM = 0x1301,
    AES_256_GCM = 0x1302,
    CHACHA20_POLY1305 = 0x1303,
    APPLICATION_DATA = 23,
    HEADER_BYTES = 5,
    TAG_BYTES = 16,
    MAX_CONTENT = 1 << 14,
    MAX_RECORD = HEADER_BYTES + MAX_CONTENT + 256,
    // One system call moves this many records, which still fit the processor's cache.
    BUFFER_BYTES = 8 * MAX_RECORD,
    GET_TAG = 0x10,
    SET_TAG = 0x11,
};

// All of these are the same from OpenSSL 1.1.1 on.
#define LIBCRYPTO(X)                                                                               \
    X(int, EVP_CIPHER_CTX_ctrl, void *, int, int, void *)                                          \
    X(void *, EVP_CIPHER_CTX_new, void)                                                            \
    X(int, EVP_CipherFinal_ex, void *, uint8_t *, int *)                                           \
    X(int, EVP_CipherInit_ex, void *, const void *, void *, const uint8_t *, const uint8_t *, int) \
    X(int, EVP_CipherUpdate, void *, uint8_t *, int *, const uint8_t *, int)                       \
    X(const void *, EVP_aes_128_gcm, void)                                                         \
    X(const void *, EVP_aes_256_gcm, void)                                                         \
    X(const void *, EVP_chacha20_poly1305, void)

#define DECLARE(type, name, ...) static type (*name)(__VA_ARGS__);
LIBCRYPTO(DECLARE)

static bool load(void)
{
    void *library = dlopen("libcrypto.so.3", RTLD_LAZY);
    if (!library)
        library = dlopen("libcrypto.so.1.1", RTLD_LAZY);
    if (!library)
        return false;
#define LOAD(type, name, ...)                                                                      \
    name = dlsym(library, #name);                                                                  \
    if (!name)                                                                                     \
        return false;
    LIBCRYPTO(LOAD)
    return true;
}

// Only the main thread calls this.
bool tls_is_available(void)
{
    static bool loaded;
    loaded = loaded || load();
    return loaded;
}

struct cipher {
    void *context;
    uint8_t iv[TLS_NONCE_BYTES];
    uint64_t sequence;
};

// It belongs to its connection's thread.
struct connection {
    int fd;
    struct cipher opening, sealing;
    size_t start, end;      // the records in `received` that are not yet opened
    const uint8_t *content; // what is left of the last one that was
    size_t content_bytes;
    uint8_t received[BUFFER_BYTES], sealed[BUFFER_BYTES];
};

// Sets the nonce of the next record, and authenticates its header.
static bool begin_record(struct cipher *cipher, const uint8_t *header)
{
    uint8_t nonce[TLS_NONCE_BYTES];
    memcpy(nonce, cipher->iv, sizeof nonce);
    for (size_t i = 0; i < sizeof cipher->sequence; i++)
        nonce[sizeof nonce - 1 - i] ^= (uint8_t)(cipher->sequence >> 8 * i);
    cipher->sequence++;
    return EVP_CipherInit_ex(cipher->context, NULL, NULL, NULL, nonce, -1) == 1 &&
           EVP_CipherUpdate(cipher->context, NULL, &(int){0}, header, HEADER_BYTES) == 1;
}

static bool transform(struct cipher *cipher, uint8_t *to, const uint8_t *from, size_t bytes)
{
    return EVP_CipherUpdate(cipher->context, to, &(int){0}, from, (int)bytes) == 1;
}

// Returns the size of the record, or zero.
static size_t seal_record(struct cipher *cipher, uint8_t *record, const uint8_t *content,
                          size_t bytes)
{
    size_t length = bytes + 1 + TAG_BYTES;
    const uint8_t header[] = {APPLICATION_DATA, 3, 3, (uint8_t)(length >> 8), (uint8_t)length};
    uint8_t *body = mempcpy(record, header, HEADER_BYTES);
    uint8_t *tag = body + bytes + 1;
    bool sealed = begin_record(cipher, record) && transform(cipher, body, content, bytes) &&
                  transform(cipher, body + bytes, &(uint8_t){APPLICATION_DATA}, 1) &&
                  EVP_CipherFinal_ex(cipher->context, tag, &(int){0}) == 1 &&
                  EVP_CIPHER_CTX_ctrl(cipher->context, GET_TAG, TAG_BYTES, tag) == 1;
    return sealed ? HEADER_BYTES + length : 0;
}

static int send_records(void *state, const void *data, int bytes)
{
    struct connection *connection = state;
    size_t taken = 0;
    size_t filled = 0;
    while (taken < (size_t)bytes && filled + MAX_RECORD <= BUFFER_BYTES) {
        size_t piece = min_u64((size_t)bytes - taken, MAX_CONTENT);
        size_t size = seal_record(&connection->sealing, connection->sealed + filled,
                                  (const uint8_t *)data + taken, piece);
        if (!size)
            return -1;
        taken += piece;
        filled += size;
    }
    for (size_t done = 0; done < filled;) {
        ssize_t sent = socket_send(connection->fd, connection->sealed + done, filled - done, 0);
        if (sent <= 0)
            return -1;
        done += (size_t)sent;
    }
    return (int)taken;
}

static bool receive_at_least(struct connection *connection, size_t bytes)
{
    while (connection->end - connection->start < bytes) {
        connection->end -= connection->start;
        memmove(connection->received, connection->received + connection->start, connection->end);
        connection->start = 0;
        ssize_t received = socket_receive(connection->fd, connection->received + connection->end,
                                          BUFFER_BYTES - connection->end, 0);
        if (received <= 0)
            return false;
        connection->end += (size_t)received;
    }
    return true;
}

// Decrypts the next record in place. Its content is used only once its tag has been verified.
static bool open_record(struct connection *connection)
{
    if (!receive_at_least(connection, HEADER_BYTES))
        return false;
    uint8_t *record = connection->received + connection->start;
    size_t length = (size_t)record[3] << 8 | record[4];
    if (record[0] != APPLICATION_DATA || length <= TAG_BYTES ||
        HEADER_BYTES + length > MAX_RECORD || !receive_at_least(connection, HEADER_BYTES + length))
        return false;
    record = connection->received + connection->start;
    connection->start += HEADER_BYTES + length;

    struct cipher *cipher = &connection->opening;
    uint8_t *body = record + HEADER_BYTES;
    size_t bytes = length - TAG_BYTES;
    if (!begin_record(cipher, record) || !transform(cipher, body, body, bytes) ||
        EVP_CIPHER_CTX_ctrl(cipher->context, SET_TAG, TAG_BYTES, body + bytes) != 1 ||
        EVP_CipherFinal_ex(cipher->context, body + bytes, &(int){0}) != 1)
        return false;
    while (bytes && !body[bytes - 1]) // padding
        bytes--;
    if (!bytes || body[bytes - 1] != APPLICATION_DATA)
        return false;
    connection->content = body;
    connection->content_bytes = bytes - 1;
    return true;
}

static int receive_content(void *state, void *data, int capacity)
{
    struct connection *connection = state;
    while (!connection->content_bytes)
        if (!open_record(connection))
            return -1;
    size_t bytes = min_u64(connection->content_bytes, (size_t)capacity);
    memcpy(data, connection->content, bytes);
    connection->content += bytes;
    connection->content_bytes -= bytes;
    return (int)bytes;
}

static const void *algorithm_of(uint16_t suite)
{
    switch (suite) {
    case AES_128_GCM:
        return EVP_aes_128_gcm();
    case AES_256_GCM:
        return EVP_aes_256_gcm();
    case CHACHA20_POLY1305:
        return EVP_chacha20_poly1305();
    default:
        return NULL;
    }
}

static bool start_cipher(struct cipher *cipher, uint16_t suite, const struct tls_direction *from,
                         bool seals)
{
    cipher->context = EVP_CIPHER_CTX_new();
    cipher->sequence = from->records;
    memcpy(cipher->iv, from->iv, sizeof cipher->iv);
    return cipher->context && algorithm_of(suite) &&
           EVP_CipherInit_ex(cipher->context, algorithm_of(suite), NULL, from->key, NULL, seals) ==
               1;
}

// A connection lasts as long as the process, and a failure here ends that.
bool tls_take_over(int fd, const struct tls_keys *keys, struct tls_layer *layer)
{
    struct connection *connection = calloc(1, sizeof *connection);
    *layer = (struct tls_layer){send_records, receive_content, connection};
    if (!connection || !tls_is_available())
        return false;
    connection->fd = fd;
    return start_cipher(&connection->opening, keys->suite, &keys->receive, false) &&
           start_cipher(&connection->sealing, keys->suite, &keys->send, true);
}
