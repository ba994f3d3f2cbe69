// The host memory behind device memory. A poisoned store is followed by a byte for each granule,
// which says whether it has been written. So poison costs no memory, and processes that share the
// store agree on it.
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cuda_blocks.h"

enum { PAGE = 4096, POISON = 0xa5, FILL_POLL_NS = 100000, MAX_FILL_POLLS = 10000 };

enum granule_state { FRESH, FILLING, WRITTEN };

static size_t mapped_bytes(const struct store *store)
{
    if (!store->poisoned)
        return store->bytes;
    // Linux aligns a mapping for huge pages if its size is a multiple of theirs.
    size_t bytes = store->bytes + round_up(store->bytes, GRANULE) / GRANULE;
    return store->bytes < GRANULE ? bytes : round_up(bytes, GRANULE);
}

CUresult store_open(struct store *store)
{
    if (store->contents)
        return CUDA_SUCCESS;
    void *mapped = mmap(NULL, mapped_bytes(store), PROT_READ | PROT_WRITE,
                        MAP_NORESERVE | (store->shared ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS),
                        store->shared ? store->fd : -1, store->shared ? PAGE : 0);
    CHECK_OR_FAIL(mapped != MAP_FAILED, OUT_OF_MEMORY);
    store->contents = mapped;
    if (store->poisoned && store->bytes >= GRANULE)
        madvise(mapped, store->bytes / GRANULE * GRANULE, MADV_HUGEPAGE);
    return CUDA_SUCCESS;
}

static char *poison_granule(void)
{
    static char granule[GRANULE];
    if (!granule[0])
        memset(granule, POISON, sizeof granule);
    return granule;
}

// Poisons a granule before its first write, unless that write replaces all of it.
static void begin_writing(_Atomic uint8_t *granule, char *contents, size_t poisoned_bytes)
{
    if (atomic_compare_exchange_strong(granule, &(uint8_t){FRESH}, FILLING))
        memset(contents, POISON, poisoned_bytes);
    else // another process is filling it, unless that one has been killed
        for (int polls = 0; *granule == FILLING && polls < MAX_FILL_POLLS; polls++)
            sleep_ns(FILL_POLL_NS);
    *granule = WRITTEN;
}

CUresult store_contents(struct store *store, size_t offset, enum intent intent, size_t *bytes,
                        char **contents)
{
    TRY(store_open(store));
    *contents = store->contents + offset;
    if (!store->poisoned)
        return CUDA_SUCCESS;
    size_t start = offset - offset % GRANULE;
    size_t size = min_u64(GRANULE, store->bytes - start);
    _Atomic uint8_t *granule = (_Atomic uint8_t *)store->contents + store->bytes + start / GRANULE;
    *bytes = min_u64(*bytes, start + size - offset);
    if (*granule == WRITTEN || intent == PREFAULT)
        return CUDA_SUCCESS;
    if (intent == READ)
        *contents = poison_granule();
    else
        begin_writing(granule, store->contents + start,
                      intent == OVERWRITE && *bytes == size ? 0 : size);
    return CUDA_SUCCESS;
}

void prefault(void *memory, size_t bytes)
{
    enum { POPULATE_WRITE = 23 }; // Linux 5.14; on an older one the pages come at their first use
    size_t offset = (uintptr_t)memory % PAGE;
    madvise((char *)memory - offset, offset + bytes, POPULATE_WRITE);
}

CUresult store_adopt(struct store *store, int fd)
{
    CHECK_OR_FAIL(fd >= 0, OUT_OF_MEMORY);
    store_close(store);
    store->shared = true;
    store->fd = fd;
    return CUDA_SUCCESS;
}

CUresult store_share(struct store *store)
{
    static const char zeros[PAGE];
    if (store->shared)
        return CUDA_SUCCESS;
    int fd = memfd_create("simulated GPU memory", MFD_CLOEXEC);
    CHECK_OR_FAIL(fd >= 0, OUT_OF_MEMORY);
    size_t total = mapped_bytes(store);
    bool written = ftruncate(fd, (off_t)(PAGE + total)) == 0;
    // Pages of zeros stay holes: an allocation may be larger than the host's memory.
    for (size_t at = 0; written && store->contents && at < total; at += PAGE) {
        size_t bytes = min_u64(total - at, PAGE);
        if (memcmp(store->contents + at, zeros, bytes) != 0)
            written = pwrite(fd, store->contents + at, bytes, (off_t)(PAGE + at)) == (ssize_t)bytes;
    }
    if (!written)
        close(fd);
    return store_adopt(store, written ? fd : -1);
}

void store_close(struct store *store)
{
    if (store->contents)
        munmap(store->contents, mapped_bytes(store));
    if (store->shared)
        close(store->fd);
    *store = (struct store){.bytes = store->bytes, .poisoned = store->poisoned};
}
