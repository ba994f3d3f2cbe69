// Maps the state file, and tracks live processes and their device memory in it.
#include "state.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "engine.h"

// NVIDIA's toolkit mounts this path of a driver root into containers, writable. Keeping the state
// there carries it into an isolated task with no variable and no help from the product.
#define STATE_PATH "/run/nvidia-persistenced/socket"

enum { PID_LIMIT = 1 << 22 };

struct state *state;
static int state_fd = -1; // never closed, since that would drop the slot's lock
uint32_t own_slot = MAX_PROCESSES;
static char driver_root[PATH_MAX]; // empty for "/"

// Searches each parent directory of this library, since the driver root is "/" only in a container.
static int open_state_file(void)
{
    Dl_info library;
    char path[PATH_MAX + sizeof STATE_PATH];
    if (!dladdr(&state_fd, &library) || !realpath(library.dli_fname, path))
        return -1;
    for (char *slash = strrchr(path, '/'); slash; slash = strrchr(path, '/')) {
        strcpy(slash, STATE_PATH);
        int fd = open(path, O_RDWR | O_CLOEXEC);
        if (fd >= 0) {
            memcpy(driver_root, path, (size_t)(slash - path));
            return fd;
        }
        *slash = '\0';
    }
    return -1;
}

static void map_state(void)
{
    if (state_fd < 0)
        state_fd = open_state_file();
    if (state_fd < 0 || lseek(state_fd, 0, SEEK_END) < (off_t)sizeof *state)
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

bool state_open_again(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    if (!state_open())
        map_state();
    bool open = state;
    pthread_mutex_unlock(&lock);
    return open;
}

int node_error(const char *name)
{
    if (!state->devices[0].needs_nodes)
        return 0;
    char path[PATH_MAX + NAME_MAX];
    snprintf(path, sizeof path, "%s/dev/%s", driver_root, name);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd >= 0) {
        close(fd);
        return ENODEV; // a plain file, such as a mount point that an image has kept
    }
    // No driver is behind a simulated node, so ENXIO shows that it exists and is allowed.
    return errno == ENXIO ? 0 : errno;
}

int device_node_error(const struct device *device)
{
    char name[sizeof "nvidia4294967295"];
    snprintf(name, sizeof name, "nvidia%u", state->devices[device->gpu].index);
    return node_error(name);
}

bool state_lock(uint32_t byte, short type)
{
    struct flock lock = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    return fcntl(state_fd, F_SETLK, &lock) == 0;
}

bool state_locked(uint32_t byte, int *pid)
{
    // Unlike F_GETLK, F_OFD_GETLK also sees this process's own locks, which the NVML library needs.
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    bool locked = fcntl(state_fd, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
    if (pid)
        *pid = lock.l_pid;
    return locked;
}

bool on_host(void)
{
    struct stat namespace;
    return stat("/proc/self/ns/pid", &namespace) == 0 && namespace.st_ino == state->host_namespace;
}

// A process in a container may be unable to learn its host pid. It then gets a number that no real
// process can have.
static uint32_t host_pid(uint32_t serial)
{
    char text[16] = "";
    if (on_host())
        return (uint32_t)getpid();
    if (readlink("/proc/self", text, sizeof text - 1) > 0 && atoi(text) != getpid())
        return (uint32_t)atoi(text);
    return PID_LIMIT + serial;
}

// Returns the memory that a slot takes on a device. Without `exact` it makes no system call, and so
// counts a dead process that nobody has noticed yet.
static uint64_t slot_bytes(const struct device *device, uint32_t slot, bool exact)
{
    // The serial is read first: a new owner of the slot has no bytes until it is live.
    uint32_t serial = state->processes[slot].serial;
    atomic_thread_fence(memory_order_acquire);
    uint64_t bytes = usage_of(device, slot)->bytes + usage_of(device, slot)->managed_bytes;
    struct process_exit *exit = &state->exits[slot];
    if (!bytes)
        return 0;
    if (exit->serial != serial) {
        if (!exact || slot_is_live(slot))
            return bytes;
        exit->time = realtime_ns();
        exit->serial = serial;
    }
    return late_free_outlasts(device, exit) ? bytes : 0;
}

// A slot cannot be reused while its last process's memory is still taken.
static bool claim_slot(uint32_t slot)
{
    if (!state_lock(LOCKS_CLAIMED + slot, F_WRLCK))
        return false;
    for (uint32_t device = 0; device < state->device_count; device++) {
        if (slot_bytes(&state->devices[device], slot, true)) {
            state_lock(LOCKS_CLAIMED + slot, F_UNLCK);
            return false;
        }
    }
    return true;
}

bool state_join(void)
{
    engine_advance(); // to end the work of a process that this one replaces
    for (uint32_t slot = 0; slot < MAX_PROCESSES; slot++) {
        if (!claim_slot(slot))
            continue;
        for (uint32_t device = 0; device < state->device_count; device++) {
            state->usages[device][slot] = (struct process_usage){0};
            state->refusals[device][slot] = 0;
        }
        uint32_t serial = ++state->last_serial;
        state->processes[slot] = (struct process){serial, (uint32_t)getpid(), host_pid(serial)};
        uint32_t thread = (uint32_t)syscall(SYS_gettid);
        state->first_threads[slot] = (struct first_thread){thread, on_host() ? thread : 0};
        state->cgroups[slot] = *own_cgroups();
        uint32_t used = state->slots_used;
        while (used <= slot && !atomic_compare_exchange_weak(&state->slots_used, &used, slot + 1))
            continue;
        own_slot = slot;
        return state_lock(LOCKS_LIVE + slot, F_WRLCK);
    }
    return false;
}

void device_attach(const struct device *device)
{
    state_lock(LOCKS_ATTACHED + device->gpu, F_RDLCK);
}

void devices_detach(void)
{
    // A process's locks are one set, which its CUDA library shares with its NVML library.
    for (uint32_t slot = state->slots_used; slot-- > 0;) {
        int pid;
        if (state->processes[slot].own_pid == (uint32_t)getpid() &&
            state_locked(LOCKS_LIVE + slot, &pid) && pid == getpid())
            return;
    }
    for (uint32_t gpu = 0; gpu < state->device_count; gpu++)
        state_lock(LOCKS_ATTACHED + gpu, F_UNLCK);
}

bool has_nvswitch(const struct device *gpu)
{
    return strstr(gpu->name, "SXM") || strstr(gpu->name, "HBM3") || strstr(gpu->name, "H200");
}

bool is_integrated(const struct device *gpu)
{
    return strstr(gpu->name, "GB10");
}

bool is_geforce(const struct device *gpu)
{
    return strstr(gpu->name, "GeForce");
}

bool device_responds(const struct device *device)
{
    const struct device *gpu = &state->devices[device->gpu];
    while (gpu->fault == FAULT_HANG)
        sleep_ns(10000000);
    return gpu->fault != FAULT_LOST;
}

uint64_t device_usable(const struct device *device)
{
    return device->total_bytes - device->reserved_bytes;
}

bool slot_is_live(uint32_t slot)
{
    return slot == own_slot || state_locked(LOCKS_LIVE + slot, NULL);
}

uint64_t device_contexts(const struct device *device)
{
    uint64_t sum = 0;
    for (uint32_t slot = state->slots_used; slot-- > 0;)
        if (usage_of(device, slot)->contexts && slot_is_live(slot))
            sum += usage_of(device, slot)->contexts;
    return sum;
}

static bool only_imported(uint32_t index)
{
    const struct export *export = &state->exports[index];
    uint32_t slot = export->creator_slot % MAX_PROCESSES;
    return state_locked(LOCKS_EXPORTS + index, NULL) &&
           !(export->creator_serial == state->processes[slot].serial && slot_is_live(slot));
}

// Without `live_only` the sum may be too high, and takes no system call.
static uint64_t sum_slots(const struct device *device, bool live_only)
{
    uint64_t sum = 0;
    for (uint32_t slot = state->slots_used; slot-- > 0;)
        sum += slot_bytes(device, slot, live_only);
    sum += late_free_bytes(device);
    for (uint32_t index = (uint32_t)state->exports_used; index-- > 0;) {
        const struct export *export = &state->exports[index];
        if (export->device == device - state->devices && (!live_only || only_imported(index)))
            sum += export->bytes;
    }
    return sum;
}

uint64_t device_used(const struct device *device)
{
    uint64_t used = sum_slots(device, true);
    return used < device_usable(device) ? used : device_usable(device);
}

static bool has_free_memory(const struct device *device, uint64_t bytes)
{
    uint64_t usable = device_usable(device);
    return bytes <= usable && (sum_slots(device, false) <= usable - bytes ||
                               sum_slots(device, true) <= usable - bytes);
}

static _Atomic uint64_t *own_bytes(const struct device *device, bool managed)
{
    struct process_usage *usage = usage_of(device, own_slot);
    return managed ? &usage->managed_bytes : &usage->bytes;
}

static bool take_memory(const struct device *device, uint64_t bytes, bool managed)
{
    if (!has_free_memory(device, bytes))
        return false;
    *own_bytes(device, managed) += bytes;
    // Recheck, since another process may have raced.
    if (has_free_memory(device, 0) && (managed || !exceeds_cgroup_limit(device)))
        return true;
    *own_bytes(device, managed) -= bytes;
    return false;
}

static void update_peak(const struct device *device)
{
    _Atomic uint64_t *peak = &memory_of(device)->peak_bytes;
    uint64_t old = *peak;
    uint64_t used = sum_slots(device, false) > old ? device_used(device) : 0;
    while (used > old && !atomic_compare_exchange_weak(peak, &old, used))
        continue;
}

bool device_allocate(const struct device *device, uint64_t bytes, bool managed)
{
    if (take_memory(device, bytes, managed)) {
        update_peak(device);
        return true;
    }
    memory_of(device)->refusals++;
    state->refusals[device - state->devices][own_slot]++;
    return false;
}

void device_free(const struct device *device, uint64_t bytes, bool managed)
{
    late_free_add(device, bytes);
    *own_bytes(device, managed) -= bytes;
}

uint64_t realtime_ns(void)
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
