// Everything whose size the client chooses is counted against one limit.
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

static struct header *header_of(const void *counted)
{
    return (struct header *)counted - 1;
}

static size_t lead_of(size_t bytes)
{
    return bytes < PAGE ? sizeof(struct header) : PAGE;
}

void *counted_new(size_t bytes)
{
    if (bytes > memory_limit)
        return NULL;
    size_t lead = lead_of(bytes), whole = lead + bytes;
    char *start = NULL;
    if (atomic_fetch_add(&memory_held, whole) + whole <= memory_limit)
        start = lead < PAGE
                    ? calloc(1, whole)
                    : mmap(NULL, whole, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (!start || start == MAP_FAILED) {
        memory_held -= whole;
        log_debug("%.1f MiB more would pass the %.0f MiB of host memory that a client may hold",
                  mebibytes(bytes), mebibytes(memory_limit));
        return NULL;
    }
    if (lead == PAGE)
        madvise(start, whole, MADV_HUGEPAGE);
    *header_of(start + lead) = (struct header){.references = 1, .bytes = bytes};
    return start + lead;
}

void *counted_hold(void *counted)
{
    if (counted)
        header_of(counted)->references++;
    return counted;
}

size_t counted_size(const void *counted)
{
    return counted ? header_of(counted)->bytes : 0;
}

void counted_own(void *owner, void *owned)
{
    counted_release(atomic_exchange(&header_of(owner)->owned, counted_hold(owned)));
}

void counted_release(void *counted)
{
    if (!counted || --header_of(counted)->references)
        return;
    counted_release(header_of(counted)->owned);
    size_t bytes = counted_size(counted), lead = lead_of(bytes);
    if (lead < PAGE)
        free((char *)counted - lead);
    else
        munmap((char *)counted - lead, lead + bytes);
    memory_held -= lead + bytes;
}
