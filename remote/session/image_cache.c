// The cache of code images, by digest. It is a memory file of a fixed size, which the worker gives
// to every session of one token. An index comes first. The rest is a ring, in which each new image
// overwrites the oldest. A session never waits for another's lock: that counts as a miss.
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "session.h"

enum { MAX_IMAGES = 1024 };

struct index {
    uint64_t next_offset, next_entry;
    struct entry {
        struct digest digest;
        uint64_t offset, bytes; // in the ring; no bytes if the entry is free
    } entries[MAX_IMAGES];
};

static int cache_fd = -1;
static uint64_t ring_bytes;

// A record lock belongs to the whole process, so the threads take turns too. Guards `current`.
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct index current;

void image_cache_open(int fd)
{
    struct stat status;
    if (fcntl(fd, F_GET_SEALS) < 0 || fstat(fd, &status) != 0)
        return;
    cache_fd = fd;
    ring_bytes = sat_sub((uint64_t)status.st_size, sizeof current);
}

static bool set_lock(short type)
{
    return fcntl(cache_fd, F_SETLK, &(struct flock){.l_type = type}) == 0;
}

static void unlock_scoped_file(const bool *locked)
{
    if (*locked)
        set_lock(F_UNLCK);
}

#define SCOPED_FILE_LOCK(name, type)                                                               \
    __attribute__((cleanup(unlock_scoped_file))) const bool name = ring_bytes && set_lock(type)

static bool read_at(uint64_t offset, void *data, size_t bytes)
{
    return pread(cache_fd, data, bytes, (off_t)offset) == (ssize_t)bytes;
}

static bool write_at(uint64_t offset, const void *data, size_t bytes)
{
    return pwrite(cache_fd, data, bytes, (off_t)offset) == (ssize_t)bytes;
}

static const struct entry *entry_for(const struct digest *digest)
{
    for (const struct entry *entry = current.entries; entry < current.entries + MAX_IMAGES; entry++)
        if (entry->bytes && memcmp(&entry->digest, digest, sizeof *digest) == 0)
            return entry;
    return NULL;
}

char *image_cache_find(const struct digest *digest)
{
    SCOPED_MUTEX(&mutex);
    SCOPED_FILE_LOCK(locked, F_RDLCK);
    const struct entry *entry =
        locked && read_at(0, &current, sizeof current) ? entry_for(digest) : NULL;
    char *image = entry ? refcounted_new(sat_add(entry->bytes, 1)) : NULL;
    if (image && read_at(sizeof current + entry->offset, image, entry->bytes))
        return image;
    refcounted_release(image);
    return NULL;
}

// Takes the next entry and the next bytes of the ring, and frees the entries that were there.
static struct entry *make_room(size_t bytes)
{
    uint64_t start = sat_add(current.next_offset, bytes) <= ring_bytes ? current.next_offset : 0;
    for (struct entry *old = current.entries; old < current.entries + MAX_IMAGES; old++)
        if (old->offset < start + bytes && start < old->offset + old->bytes)
            old->bytes = 0;
    struct entry *entry = &current.entries[current.next_entry++ % MAX_IMAGES];
    *entry = (struct entry){.offset = start};
    current.next_offset = start + bytes;
    return entry;
}

// The index is written before the image and again after it, so a session that dies in between
// leaves no entry for bytes that are not there.
void image_cache_add(const char *image, size_t bytes)
{
    if (!bytes || bytes > ring_bytes)
        return;
    struct digest digest = digest_of(image, bytes);
    SCOPED_MUTEX(&mutex);
    SCOPED_FILE_LOCK(locked, F_WRLCK);
    if (!locked || !read_at(0, &current, sizeof current) || entry_for(&digest))
        return;
    struct entry *entry = make_room(bytes);
    if (!write_at(0, &current, sizeof current) ||
        !write_at(sizeof current + entry->offset, image, bytes))
        return;
    entry->digest = digest;
    entry->bytes = bytes;
    write_at(0, &current, sizeof current);
}
