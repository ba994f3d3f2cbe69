#include "state.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

// NVIDIA's toolkit mounts this path of a driver root into containers, writable. Keeping the state
// there carries it into an isolated task with no variable and no help from the product.
#define STATE_PATH "/run/nvidia-persistenced/socket"

struct state *state;
static int state_fd = -1; // never closed, since that would drop the slot's lock
static int own_slot = -1;

// Looks under each folder above this library: the root is "/" only in a container.
static int open_state_file(void)
{
    Dl_info library;
    char path[PATH_MAX + sizeof STATE_PATH];
    if (!dladdr(&state_fd, &library) || !realpath(library.dli_fname, path))
        return -1;
    for (char *slash; (slash = strrchr(path, '/')); *slash = '\0') {
        strcpy(slash, STATE_PATH);
        int fd = open(path, O_RDWR | O_CLOEXEC);
        if (fd >= 0)
            return fd;
    }
    return -1;
}

static void map_state(void)
{
    state_fd = open_state_file();
    if (state_fd < 0 || lseek(state_fd, 0, SEEK_END) != sizeof *state)
        return;
    struct state *mapped =
        mmap(NULL, sizeof *state, PROT_READ | PROT_WRITE, MAP_SHARED, state_fd, 0);
    if (mapped != MAP_FAILED && mapped->magic == STATE_MAGIC && mapped->version == STATE_VERSION)
        state = mapped;
}

bool state_open(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, map_state);
    return state;
}

static struct flock lock_on(uint32_t slot)
{
    return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = slot, .l_len = 1};
}

bool state_join(void)
{
    for (uint32_t slot = 0; slot < MAX_PROCESSES; slot++) {
        struct flock lock = lock_on(slot);
        if (fcntl(state_fd, F_SETLK, &lock) != 0)
            continue;
        for (uint32_t device = 0; device < state->device_count; device++)
            state->bytes[device][slot] = 0;
        uint32_t used = state->slots_used;
        while (used <= slot && !atomic_compare_exchange_weak(&state->slots_used, &used, slot + 1))
            continue;
        own_slot = (int)slot;
        return true;
    }
    return false;
}

bool device_answers(const struct device *device)
{
    const struct device *card = &state->devices[device->card];
    while (card->fault == FAULT_HANG)
        sleep_ns(10000000);
    return card->fault != FAULT_LOST;
}

uint64_t device_usable(const struct device *device)
{
    return device->total_bytes - device->reserved_bytes;
}

static _Atomic uint64_t *bytes_on(const struct device *device)
{
    return state->bytes[device - state->devices];
}

static bool slot_is_live(uint32_t slot)
{
    // This form of the query also sees a lock of our own process, which the NVML library needs.
    struct flock lock = lock_on(slot);
    return (int)slot == own_slot || fcntl(state_fd, F_OFD_GETLK, &lock) != 0 ||
           lock.l_type != F_UNLCK;
}

static uint64_t sum_slots(const struct device *device, bool live_only)
{
    uint64_t sum = 0;
    for (uint32_t slot = state->slots_used; slot-- > 0;) {
        uint64_t bytes = bytes_on(device)[slot];
        if (bytes && (!live_only || slot_is_live(slot)))
            sum += bytes;
    }
    return sum;
}

uint64_t device_used(const struct device *device)
{
    uint64_t used = sum_slots(device, true);
    return used < device_usable(device) ? used : device_usable(device);
}

static bool has_room(const struct device *device, uint64_t bytes)
{
    uint64_t usable = device_usable(device);
    return bytes <= usable && (sum_slots(device, false) <= usable - bytes ||
                               sum_slots(device, true) <= usable - bytes);
}

bool device_take(const struct device *device, uint64_t bytes)
{
    if (!has_room(device, bytes))
        return false;
    bytes_on(device)[own_slot] += bytes;
    if (has_room(device, 0)) // another process may have been quicker
        return true;
    device_give(device, bytes);
    return false;
}

void device_give(const struct device *device, uint64_t bytes)
{
    bytes_on(device)[own_slot] -= bytes;
}

uint64_t now_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

void sleep_ns(uint64_t duration)
{
    nanosleep(&(struct timespec){(time_t)(duration / 1000000000), (long)(duration % 1000000000)},
              NULL);
}
