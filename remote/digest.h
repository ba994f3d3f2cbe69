// The digest by which a worker's cache knows a code image.
#pragma once

#include <stddef.h>
#include <stdint.h>

struct digest {
    uint64_t words[4];
};

// Computes BLAKE2b-256, as RFC 7693 defines it.
struct digest digest_of(const void *data, size_t bytes);
