// What it costs to make the pages of a sealed memfd, to map them and to register them with CUDA.
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "experiment.h"

enum { MAX_THREADS = 64, HUGE_PAGE = 2 * MIB, SMALL_PAGE = 4096 };
enum pages { SMALL, TRANSPARENT, HUGE, PAGE_KINDS };
static const char *const page_names[PAGE_KINDS] = {"small", "transparent", "huge"};

struct image {
    CUcontext context;
    enum pages pages;
    size_t bytes, threads;
    int fd;
    char *reservation, *memory;
};

// One thread's part of an image.
struct piece {
    const struct image *image;
    size_t offset, bytes;
    void (*work)(const struct piece *);
    pthread_t thread;
};

static void open_image(struct image *image)
{
    unsigned flags = MFD_ALLOW_SEALING | (image->pages == HUGE ? MFD_HUGETLB : 0);
    image->fd = memfd_create("image", flags);
    if (image->fd < 0 || ftruncate(image->fd, (off_t)image->bytes) != 0)
        unsupported("make a memfd of %s pages: %s", page_names[image->pages], strerror(errno));
    MUST_SYS(fcntl(image->fd, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK));

    // The kernel maps huge pages only at addresses that are aligned to them.
    image->reservation = (char *)MUST_SYS(
        mmap(NULL, image->bytes + HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    char *aligned = image->reservation + -(uintptr_t)image->reservation % HUGE_PAGE;
    image->memory =
        mmap(aligned, image->bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, image->fd, 0);
    if (image->memory == MAP_FAILED)
        unsupported("map %zu MiB of %s pages: %s%s", image->bytes / MIB, page_names[image->pages],
                    strerror(errno), image->pages == HUGE ? "; see vm.nr_hugepages" : "");
    MUST_SYS(madvise(image->memory, image->bytes, MADV_DONTFORK));
    if (image->pages == TRANSPARENT && madvise(image->memory, image->bytes, MADV_HUGEPAGE) != 0)
        unsupported("the kernel has no transparent huge pages");
}

static void close_image(const struct image *image)
{
    MUST_SYS(munmap(image->reservation, image->bytes + HUGE_PAGE));
    MUST_SYS(close(image->fd));
}

static void allocate(const struct piece *piece)
{
    MUST_SYS(fallocate(piece->image->fd, 0, (off_t)piece->offset, (off_t)piece->bytes));
}

static void touch(const struct piece *piece)
{
    volatile char *memory = piece->image->memory + piece->offset;
    for (size_t at = 0; at < piece->bytes; at += SMALL_PAGE)
        memory[at] = 1;
}

static void pin(const struct piece *piece)
{
    MUST(cuMemHostRegister_v2(piece->image->memory + piece->offset, piece->bytes, 0));
}

static void unpin(const struct piece *piece)
{
    MUST(cuMemHostUnregister(piece->image->memory + piece->offset));
}

static void *work_on(void *argument)
{
    const struct piece *piece = argument;
    MUST(cuCtxSetCurrent(piece->image->context));
    piece->work(piece);
    return NULL;
}

static void time_phase(const struct image *image, const char *phase,
                       void (*work)(const struct piece *))
{
    struct piece pieces[MAX_THREADS];
    size_t bytes = image->bytes / image->threads;
    uint64_t began = now();
    for (size_t i = 0; i < image->threads; i++) {
        pieces[i] = (struct piece){image, i * bytes, bytes, work, 0};
        if (pthread_create(&pieces[i].thread, NULL, work_on, &pieces[i]) != 0)
            fail("cannot start a thread");
    }
    for (size_t i = 0; i < image->threads; i++)
        pthread_join(pieces[i].thread, NULL);
    REPORT("memfd phase=%s pages=%s threads=%zu bytes=%zu ns=%lu", phase, page_names[image->pages],
           image->threads, image->bytes, now() - began);
}

// How much of this process's shared memory is mapped in transparent huge pages.
static size_t transparent_bytes(void)
{
    size_t kib = 0;
    FILE *file = fopen("/proc/self/smaps_rollup", "re");
    for (char line[256]; file && fgets(line, sizeof line, file);)
        sscanf(line, "ShmemPmdMapped: %zu", &kib);
    if (file)
        fclose(file);
    return kib << 10;
}

// Warm: the pages exist and are mapped before they are registered.
static void time_warm(struct image *image)
{
    open_image(image);
    // fallocate has no mapping to take advice from, so it would make small pages.
    if (image->pages != TRANSPARENT)
        time_phase(image, "allocate", allocate);
    time_phase(image, "touch", touch);
    size_t transparent = transparent_bytes();
    REPORT("mapped transparent_bytes=%zu", transparent);
    if (image->pages == TRANSPARENT && !transparent)
        unsupported("the kernel gave no transparent huge pages; see "
                    "/sys/kernel/mm/transparent_hugepage/shmem_enabled");
    time_phase(image, "register-warm", pin);
    // A copy may not span two registrations.
    if (image->threads == 1)
        time_copies("registered", image->memory, image->bytes / 2);
    time_phase(image, "unregister", unpin);
    time_phase(image, "register-again", pin);
    time_phase(image, "unregister", unpin);
    close_image(image);
}

// Cold: the driver has to make the pages.
static void time_cold(struct image *image)
{
    open_image(image);
    time_phase(image, "register-cold", pin);
    time_phase(image, "unregister", unpin);
    close_image(image);
}

void memfd_costs(char **arguments)
{
    struct image image = {.bytes = number(arguments[0]), .threads = number(arguments[1])};
    while (image.pages < PAGE_KINDS && strcmp(arguments[2], page_names[image.pages]) != 0)
        image.pages++;
    if (image.pages == PAGE_KINDS)
        fail("pages are small, transparent or huge, and not \"%s\"", arguments[2]);
    if (!image.threads || image.threads > MAX_THREADS || image.bytes < image.threads * HUGE_PAGE)
        fail("give 1 to %d threads, and at least 2 MiB for each", MAX_THREADS);
    image.bytes -= image.bytes % (image.threads * HUGE_PAGE);
    image.context = open_context();
    time_warm(&image);
    time_cold(&image);
}
