#include "image.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "build.h"
#include "contexts.h"
#include "core/backend.h"
#include "link.h"
#include "log.h"
#include "residency.h"

// Pinning a piece blocks some of the application's calls, for about 25 ms.
enum { MAX_PIECE_BYTES = 64 << 20 };

static struct image {
    int fd;
    char *base;
    uint64_t capacity;
    uint64_t *ends; // of the pieces, which follow each other
    size_t count;
    // contexts_lock guards changes to these.
    atomic_size_t pinned; // the pieces before this one are pinned, unless the driver has refused
    CUcontext context;
} image = {.fd = -1};

static uint64_t start_of(size_t piece)
{
    return piece ? image.ends[piece - 1] : 0;
}

uint64_t image_bytes(void)
{
    return start_of(image.count);
}

bool image_is_ready(uint64_t bytes)
{
    return start_of(image.pinned) >= bytes;
}

// The file is sparse, and as large as the image can become.
static bool map_image(void)
{
    off_t capacity = lseek(image.fd, 0, SEEK_END);
    void *base = mmap(NULL, (size_t)capacity, PROT_READ | PROT_WRITE, MAP_SHARED, image.fd, 0);
    if (base == MAP_FAILED)
        return false;
    madvise(base, (size_t)capacity, MADV_DONTFORK);
    madvise(base, (size_t)capacity, MADV_DONTDUMP);
    image.base = base;
    image.capacity = (uint64_t)capacity;
    return true;
}

static bool add_piece(uint64_t bytes)
{
    uint64_t end = min_u64(bytes, image_bytes() + MAX_PIECE_BYTES);
    uint64_t *ends = realloc(image.ends, (image.count + 1) * sizeof *ends);
    if (!ends)
        return false;
    image.ends = ends;
    if (!link_request_image(&image.fd, end) || (!image.base && !map_image()))
        return false;
    image.ends[image.count++] = end;
    return true;
}

// With no context there is nothing to pin in, and the copies are merely slower.
static void pin_piece(void)
{
    SCOPED_MUTEX(&contexts_lock);
    size_t piece = image.pinned++;
    if (!image.context)
        image.context = contexts_any();
    if (!image.context)
        return;
    SCOPED_CONTEXT(image.context);
    CUresult result = CALL_CUDA(cuMemHostRegister_v2, image_at(start_of(piece)),
                                image.ends[piece] - start_of(piece), CU_MEMHOSTREGISTER_PORTABLE);
    if (result == CUDA_SUCCESS || result == CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED)
        return;
    set_process_flag(PROCESS_UNPINNED, true);
    LOG_ONCE(
        "the driver cannot pin host memory (CUDA error %d), so swapping is several times slower",
        result);
}

bool image_prepare(uint64_t bytes)
{
    if (image.pinned == image.count && !add_piece(bytes))
        return false;
    pin_piece();
    return true;
}

bool image_has_surplus(uint64_t bytes)
{
    return image.count && start_of(image.count - 1) >= bytes;
}

static void unpin(size_t piece)
{
    CUcontext context = image.context ? image.context : contexts_any();
    if (!context)
        return;
    SCOPED_CONTEXT(context);
    CALL_CUDA(cuMemHostUnregister, image_at(start_of(piece)));
}

void image_trim(uint64_t bytes)
{
    SCOPED_MUTEX(&contexts_lock);
    while (image_has_surplus(bytes))
        unpin(--image.count);
    image.pinned = min_u64(image.pinned, image.count);
    fallocate(image.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)image_bytes(),
              (off_t)(image.capacity - image_bytes()));
}

void image_announce(void)
{
    if (image.fd >= 0)
        link_request_image(&image.fd, image_bytes());
}

char *image_at(uint64_t offset)
{
    return image.base + offset;
}

uint64_t image_contiguous(uint64_t offset, uint64_t bytes)
{
    size_t low = 0;
    for (size_t high = image.count - 1; low < high;) {
        size_t middle = (low + high) / 2;
        if (image.ends[middle] > offset)
            high = middle;
        else
            low = middle + 1;
    }
    return min_u64(bytes, image.ends[low] - offset);
}

void image_note_context_destroyed(CUcontext context)
{
    if (context != image.context)
        return;
    image.context = NULL;
    image.pinned = 0;
}

static void reset_after_fork(void)
{
    close_fd(&image.fd);
    image = (struct image){.fd = -1};
}

__attribute__((constructor)) static void register_fork_handler(void)
{
    on_fork_in_child(reset_after_fork);
}
