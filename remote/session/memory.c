// Reference-counted host memory. Every allocation whose size the client chooses counts against one
// limit.
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "log.h"
#include "session.h"

// A multiple of the page size on every host.
enum { PAGE = 64 << 10 };

struct header {
    _Alignas(16) _Atomic size_t references;
    size_t bytes;
    void *_Atomic owned;
};

uint64_t memory_limit;
_Atomic uint64_t memory_held;

static struct header *header_of(const void *data)
{
    return (struct header *)data - 1;
}

static size_t header_space(size_t bytes)
{
    return bytes < PAGE ? sizeof(struct header) : PAGE;
}

void *refcounted_new(size_t bytes)
{
    if (bytes > memory_limit)
        return NULL;
    size_t prefix = header_space(bytes);
    size_t total = prefix + bytes;
    char *start = NULL;
    if (atomic_fetch_add(&memory_held, total) + total <= memory_limit) {
        start = prefix < PAGE
                    ? calloc(1, total)
                    : mmap(NULL, total, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    }
    if (!start || start == MAP_FAILED) {
        memory_held -= total;
        log_debug(
            "allocating %.1f MiB more would exceed the client's host memory limit of %.0f MiB",
            mebibytes(bytes), mebibytes(memory_limit));
        return NULL;
    }
    if (prefix == PAGE)
        madvise(start, total, MADV_HUGEPAGE);
    *header_of(start + prefix) = (struct header){.references = 1, .bytes = bytes};
    return start + prefix;
}

void *refcounted_retain(void *data)
{
    if (data)
        header_of(data)->references++;
    return data;
}

size_t refcounted_size(const void *data)
{
    return data ? header_of(data)->bytes : 0;
}

void refcounted_own(void *owner, void *owned)
{
    refcounted_release(atomic_exchange(&header_of(owner)->owned, refcounted_retain(owned)));
}

void refcounted_release(void *data)
{
    if (!data || atomic_fetch_sub(&header_of(data)->references, 1) > 1)
        return;
    refcounted_release(header_of(data)->owned);
    size_t bytes = refcounted_size(data);
    size_t prefix = header_space(bytes);
    if (prefix < PAGE)
        free((char *)data - prefix);
    else
        munmap((char *)data - prefix, prefix + bytes);
    memory_held -= prefix + bytes;
}
