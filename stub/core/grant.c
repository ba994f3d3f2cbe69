// Maps a grant's files and manages its slots. POSIX record locks show which slots have a live
// owner.
#include "grant.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "host_clock.h"
#include "token_bucket.h"

static const char damaged[] = "its files are damaged";

static size_t usage_size(unsigned device_count)
{
    return sizeof(struct usage_file) + device_count * sizeof(struct device_usage);
}

static size_t times_size(unsigned device_count)
{
    return max_u64(device_count, 1) * sizeof(struct device_time);
}

static size_t swap_usage_size(const struct grant *grant)
{
    size_t slots = grant->device_count * sizeof grant->swap_usage->slots[0];
    return grant->swap_limits ? sizeof *grant->swap_usage + slots : 0;
}

static int open_in(const char *dir, const char *name, int flags)
{
    SCOPED_FD dir_fd = open(dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
    SCOPED_FD fd = dir_fd < 0 ? -1 : openat(dir_fd, name, flags | O_CLOEXEC);
    // Stay above descriptors 0 to 2. If the process started with one closed, its output would
    // otherwise land in the file.
    return fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
}

// glibc before 2.33 does not export fstat.
static struct stat status_of(int fd)
{
    struct stat status = {0};
    syscall(SYS_fstat, fd, &status);
    return status;
}

uint64_t inode_of(int fd)
{
    return status_of(fd).st_ino;
}

// Maps a file that starts with a magic number and a format version, and has at least `size` bytes.
// The mapping covers `extra` more bytes, which the file may lack.
static const char *map_file(int fd, size_t size, size_t extra, int protection, uint32_t magic,
                            void **mapped)
{
    uint32_t header[2];
    if (fd < 0)
        return strerror(errno);
    if (pread(fd, header, sizeof header, 0) != sizeof header || header[0] != magic)
        return damaged;
    if (header[1] != FORMAT_VERSION)
        return "it was created by an incompatible version of prorata";
    if (lseek(fd, 0, SEEK_END) < (off_t)size)
        return damaged;
    void *address = mmap(NULL, size + extra, protection, MAP_SHARED, fd, 0);
    if (address == MAP_FAILED)
        return strerror(errno);
    *mapped = address;
    return NULL;
}

static const char *map_files(struct grant *grant, const char *dir)
{
    if (strlen(dir) >= sizeof grant->dir)
        return strerror(ENAMETOOLONG);
    strcpy(grant->dir, dir);
    void *mapped = NULL;
    SCOPED_FD limits_fd = open_in(dir, "limits", O_RDONLY);
    const char *error = map_file(limits_fd, sizeof *grant->limits, sizeof *grant->swap_limits,
                                 PROT_READ, LIMITS_MAGIC, &mapped);
    if (error)
        return error;
    grant->limits = mapped;
    grant->device_count = grant->limits->device_count;
    if (grant->device_count > GRANT_MAX_DEVICES)
        return damaged;
    if (grant->limits->flags & GRANT_SWAPPABLE)
        grant->swap_limits = (const void *)(grant->limits + 1);

    grant->usage_fd = open_in(dir, "usage", O_RDWR);
    size_t accounts = usage_size(grant->device_count);
    size_t times = times_size(grant->device_count);
    size_t size = accounts + times + swap_usage_size(grant);
    size_t required = grant->swap_limits ? size : accounts;
    error = map_file(grant->usage_fd, required, size - required, PROT_READ | PROT_WRITE,
                     USAGE_MAGIC, &mapped);
    if (error)
        return error;
    struct stat status = status_of(grant->usage_fd);
    grant->usage = mapped;
    grant->usage_device = status.st_dev;
    grant->usage_inode = status.st_ino;
    if (grant->swap_limits)
        grant->swap_usage = (void *)((char *)mapped + accounts + times);
    // An older usage file has no compute accounts, so each process keeps private ones.
    grant->own_times = (size_t)status.st_size < accounts + times;
    grant->times = grant->own_times ? calloc(1, times) : (void *)((char *)mapped + accounts);
    return grant->times ? NULL : strerror(ENOMEM);
}

const char *grant_open(struct grant *grant, const char *dir)
{
    *grant = (struct grant){.usage_fd = -1, .slot = -1};
    const char *error = map_files(grant, dir);
    if (error)
        grant_close(grant);
    return error;
}

void grant_close(struct grant *grant)
{
    if (grant->limits)
        munmap((void *)grant->limits, sizeof *grant->limits + sizeof *grant->swap_limits);
    if (grant->usage)
        munmap(grant->usage, usage_size(grant->device_count) + times_size(grant->device_count) +
                                 swap_usage_size(grant));
    if (grant->own_times)
        free(grant->times);
    close_fd(&grant->usage_fd);
}

bool grant_active(const struct grant *grant)
{
    return grant->limits->state == GRANT_ACTIVE;
}

static bool set_slot_lock(const struct grant *grant, int slot, short type)
{
    struct flock lock = {.l_type = type, .l_whence = SEEK_SET, .l_start = slot, .l_len = 1};
    return fcntl(grant->usage_fd, F_SETLK, &lock) == 0;
}

static bool is_usage_file(const struct grant *grant, int fd)
{
    struct stat status = status_of(fd);
    return status.st_dev == grant->usage_device && status.st_ino == grant->usage_inode;
}

// Reopens the usage file if the application has closed our descriptor, as daemons do. Its number
// may now belong to another file, whose locks say nothing about the slots. The caller holds
// slot_lock.
static bool reopen_usage_file(struct grant *grant)
{
    if (is_usage_file(grant, grant->usage_fd))
        return true;
    int fd = open_in(grant->dir, "usage", O_RDWR);
    if (!is_usage_file(grant, fd)) {
        close_fd(&fd);
        return false;
    }
    grant->usage_fd = fd;
    if (grant->slot >= 0)
        set_slot_lock(grant, grant->slot, F_WRLCK);
    return true;
}

// Takes a slot's record lock and clears the slot. Fails if a live process owns it.
static bool claim_slot(struct grant *grant, int slot)
{
    if (!set_slot_lock(grant, slot, F_WRLCK))
        return false;
    for (unsigned device = 0; device < grant->device_count; device++) {
        struct device_usage *usage = &grant->usage->devices[device];
        struct slot *account = &usage->slots[slot];
        bucket_settle_for_dead_process(&grant->times[device], account);
        usage->run_queue.waiting[slot / 64] &= ~slot_bit(slot);
        account->work_weight = 0;
        account->epoch++;
        account->untracked = 0;
        account->visible_credited = 0;
        account->visible_charged = 0;
        account->bytes = 0;
        account->host_pid = 0;
        account->work_due = 0;
        account->work_seen = 0;
        if (grant->swap_usage)
            grant->swap_usage->slots[device][slot] = (struct swap_slot){0};
    }
    if (grant->swap_usage)
        grant->swap_usage->processes[slot] = (struct swap_process){0};
    return true;
}

const char *grant_join(struct grant *grant)
{
    SCOPED_SPINLOCK(&grant->slot_lock);
    if (!grant_active(grant) || !reopen_usage_file(grant))
        return "has ended";
    for (int slot = 0; grant->slot < 0 && slot < GRANT_MAX_PROCESSES; slot++) {
        if (!claim_slot(grant, slot))
            continue;
        uint32_t used = grant->usage->slots_used;
        while (used <= (uint32_t)slot &&
               !atomic_compare_exchange_weak(&grant->usage->slots_used, &used, slot + 1))
            continue;
        grant->slot = slot;
    }
    return grant->slot < 0 ? "already has the maximum of 256 GPU processes" : NULL;
}

void grant_reset_after_fork(struct grant *grant)
{
    grant->slot = -1;
    grant->slot_lock = false;
}

uint64_t grant_limit(const struct grant *grant, unsigned device)
{
    return grant_active(grant) ? grant->limits->devices[device].memory_bytes : 0;
}

int grant_slots_used(const struct grant *grant)
{
    return (int)min_u64(grant->usage->slots_used, GRANT_MAX_PROCESSES);
}

uint64_t slot_untracked(const struct slot *slot)
{
    uint64_t untracked = slot->untracked;
    return untracked >> 48 == slot->epoch ? untracked & UNTRACKED_BYTES_MASK : 0;
}

uint64_t slot_charge(const struct slot *slot)
{
    uint64_t untracked = slot_untracked(slot);
    return sat_add(slot->bytes, untracked);
}

unsigned grant_slot_owner(struct grant *grant, int slot)
{
    if (slot == grant->slot)
        return (unsigned)getpid();
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = slot, .l_len = 1};
    SCOPED_SPINLOCK(&grant->slot_lock);
    bool owned = reopen_usage_file(grant) && fcntl(grant->usage_fd, F_GETLK, &lock) == 0 &&
                 lock.l_type != F_UNLCK;
    return owned && lock.l_pid > 0 ? (unsigned)lock.l_pid : 0;
}

uint64_t grant_used(const struct grant *grant, unsigned device)
{
    uint64_t sum = 0;
    for (int slot = grant_slots_used(grant) - 1; slot >= 0; slot--)
        sum = sat_add(sum, slot_charge(&grant->usage->devices[device].slots[slot]));
    return sum;
}

static bool is_in_use(const struct grant *grant, int slot)
{
    for (unsigned device = 0; device < grant->device_count; device++) {
        const struct slot *account = &grant->usage->devices[device].slots[slot];
        if (slot_charge(account) || account->work_due)
            return true;
    }
    return false;
}

// The caller holds slot_lock.
static bool reap_slot(struct grant *grant, int slot)
{
    bool is_dead = slot != grant->slot && reopen_usage_file(grant) && claim_slot(grant, slot);
    if (is_dead)
        set_slot_lock(grant, slot, F_UNLCK);
    return is_dead;
}

bool grant_reap_slot(struct grant *grant, int slot)
{
    SCOPED_SPINLOCK(&grant->slot_lock);
    return reap_slot(grant, slot);
}

void grant_reap(struct grant *grant, uint64_t min_interval_ns)
{
    SCOPED_SPINLOCK(&grant->slot_lock);
    if (grant_slots_used(grant) == 1 && grant->slot == 0)
        return;
    uint64_t now = host_now_ns();
    if (now - grant->reaped_at < min_interval_ns)
        return;
    grant->reaped_at = now;
    for (int slot = grant_slots_used(grant) - 1; slot >= 0; slot--)
        if (is_in_use(grant, slot))
            reap_slot(grant, slot);
}
