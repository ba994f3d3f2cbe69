// BLAKE2b. The client libraries may depend on nothing but the C library, so they have their own.
#include "digest.h"

#include <stdbool.h>
#include <string.h>

enum { BLOCK_BYTES = 128, ROUNDS = 12 };

static const uint64_t initial[8] = {0x6a09e667f3bcc908, 0xbb67ae8584caa73b, 0x3c6ef372fe94f82b,
                                    0xa54ff53a5f1d36f1, 0x510e527fade682d1, 0x9b05688c2b3e6c1f,
                                    0x1f83d9abfb41bd6b, 0x5be0cd19137e2179};

// The order in which each round takes a block's words, a hexadecimal digit for each.
static const uint64_t schedule[] = {0x0123456789abcdef, 0xea489fd61c02b753, 0xb8c052fdae367194,
                                    0x7931dcbe265a40f8, 0x905724afe1bc683d, 0x2c6a0b834d75fe19,
                                    0xc51fed4a0763928b, 0xdb7ec13950f4862a, 0x6fe9b308c2d714a5,
                                    0xa2847615fb9e3cd0};

static inline uint64_t rotate(uint64_t word, unsigned bits)
{
    return word >> bits | word << (64 - bits);
}

static inline void mix(uint64_t *a, uint64_t *b, uint64_t *c, uint64_t *d, uint64_t first,
                       uint64_t second)
{
    *a += *b + first;
    *d = rotate(*d ^ *a, 32);
    *c += *d;
    *b = rotate(*b ^ *c, 24);
    *a += *b + second;
    *d = rotate(*d ^ *a, 16);
    *c += *d;
    *b = rotate(*b ^ *c, 63);
}

// Unrolled, every index is a constant and the state stays in registers.
static void compress(uint64_t hash[8], const void *block, uint64_t bytes_so_far, bool is_last)
{
    uint64_t words[16];
    uint64_t state[16];
    memcpy(words, block, BLOCK_BYTES);
    memcpy(state, hash, sizeof initial);
    memcpy(state + 8, initial, sizeof initial);
    state[12] ^= bytes_so_far;
    state[14] ^= is_last ? UINT64_MAX : 0;
#pragma GCC unroll 12
    for (int round = 0; round < ROUNDS; round++) {
#pragma GCC unroll 8
        for (int step = 0; step < 8; step++) {
            int column = step % 4;
            int slant = step / 4; // the columns first, and then the diagonals
            uint64_t pair = schedule[round % 10] >> (56 - 8 * step);
            mix(&state[column], &state[4 + (column + slant) % 4],
                &state[8 + (column + 2 * slant) % 4], &state[12 + (column + 3 * slant) % 4],
                words[pair >> 4 & 15], words[pair & 15]);
        }
    }
    for (int i = 0; i < 8; i++)
        hash[i] ^= state[i] ^ state[i + 8];
}

struct digest digest_of(const void *data, size_t bytes)
{
    enum { UNKEYED_AND_SEQUENTIAL = 0x01010000 };
    struct digest digest;
    uint64_t hash[8];
    memcpy(hash, initial, sizeof hash);
    hash[0] ^= UNKEYED_AND_SEQUENTIAL | sizeof digest;
    size_t done = 0;
    for (; bytes - done > BLOCK_BYTES; done += BLOCK_BYTES)
        compress(hash, (const char *)data + done, done + BLOCK_BYTES, false);
    char last[BLOCK_BYTES] = {0};
    memcpy(last, (const char *)data + done, bytes - done);
    compress(hash, last, bytes, true);
    memcpy(&digest, hash, sizeof digest);
    return digest;
}
