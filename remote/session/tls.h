// Takes over a TLS 1.3 connection whose handshake the worker has finished.
#pragma once

#include "../channel.h"

enum { TLS_NONCE_BYTES = 12 };

// The Go package worker fills this in.
struct tls_keys {
    uint16_t suite; // zero for a connection with no TLS
    struct tls_direction {
        uint8_t key[32], iv[TLS_NONCE_BYTES];
        uint32_t records; // how many have passed under this key
    } receive, send;
};

// Reports whether this host has OpenSSL's libcrypto, which provides the ciphers.
bool tls_is_available(void);

bool tls_take_over(int fd, const struct tls_keys *keys, struct tls_layer *layer);
