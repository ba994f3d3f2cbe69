// Finds and opens the process's grants, and resets the stub's state after a fork.
#include "tenant.h"

#include <dirent.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "environment.h"
#include "host_clock.h"
#include "log.h"
#include "poller.h"
#include "records.h"
#include "swappable.h"
#include "timeslice.h"

enum { ERROR_SIZE = 400 };

static struct tenant self;
static spinlock open_lock;
static atomic_bool opened, joined;

static int compare_devices(const struct device_limits *a, const struct device_limits *b)
{
    if (a->gpu_index != b->gpu_index)
        return a->gpu_index < b->gpu_index ? -1 : 1;
    return strncmp(a->uuid, b->uuid, UUID_TEXT_SIZE);
}

// Returns the tenant's share of a device, which is inserted in order if it is new.
static struct share *share_for(const struct device_limits *device)
{
    struct share *end = self.shares + self.share_count;
    struct share *at = self.shares;
    for (struct share *share = self.shares; share < end; share++) {
        if (strncmp(share->device->uuid, device->uuid, UUID_TEXT_SIZE) == 0)
            return share;
        if (compare_devices(share->device, device) < 0)
            at = share + 1;
    }
    if (self.share_count == TENANT_MAX_DEVICES)
        return NULL;
    memmove(at + 1, at, (size_t)(end - at) * sizeof *at);
    *at = (struct share){.device = device, .whole = device->flags & DEVICE_WHOLE};
    self.share_count++;
    return at;
}

static const char *add_grant(const char *dir)
{
    if (self.grant_count == TENANT_MAX_GRANTS)
        return "a tenant can have at most 16 grants";
    struct grant *grant = &self.grants[self.grant_count];
    const char *error = grant_open(grant, dir);
    if (error)
        return error;
    for (const struct grant *other = self.grants; other < grant; other++) {
        if (memcmp(other->limits->id, grant->limits->id, sizeof grant->limits->id) == 0) {
            grant_close(grant); // a grant that is named twice counts once
            return NULL;
        }
    }
    self.grant_count++;
    for (unsigned device = 0; device < grant->device_count; device++) {
        struct share *share = share_for(&grant->limits->devices[device]);
        if (!share || share->part_count == TENANT_MAX_GRANTS)
            return "a tenant can have at most 64 devices";
        share->parts[share->part_count++] = (struct share_part){grant, device};
    }
    return NULL;
}

static void add_grant_or_set_error(const char *id, int id_length, const char *dir, char *error)
{
    const char *cause = add_grant(dir);
    if (cause) {
        snprintf(error, ERROR_SIZE,
                 "cannot use grant %.*s (%s), so no GPU is available; if \"prorata status\" on "
                 "the host does not list it, start a new allocation or container",
                 id_length, id, cause);
    }
}

static void add_mounted_grants(char *error)
{
    DIR *mounts = opendir(MOUNT_DIR);
    if (!mounts)
        return;
    while (!*error) {
        const struct dirent *entry = readdir(mounts);
        if (!entry)
            break;
        char dir[sizeof MOUNT_DIR + NAME_MAX + 1];
        snprintf(dir, sizeof dir, MOUNT_DIR "/%s", entry->d_name);
        if (entry->d_name[0] != '.')
            add_grant_or_set_error(entry->d_name, NAME_MAX, dir, error);
    }
    closedir(mounts);
}

static void add_environment_grants(char *error)
{
    for (char **entry = environ; !*error && entry && *entry; entry++) {
        if (strncmp(*entry, GRANT_PREFIX, strlen(GRANT_PREFIX)) != 0)
            continue;
        const char *id = *entry + strlen(GRANT_PREFIX);
        const char *equals = strchr(id, '=');
        if (equals)
            add_grant_or_set_error(id, (int)(equals - id), equals + 1, error);
    }
}

static void close_grants(void)
{
    while (self.grant_count)
        grant_close(&self.grants[--self.grant_count]);
    self.share_count = 0;
}

// The hypervisor swaps each grant as a whole, and only the swappable stub keeps to its orders.
static void check_swappable(char *error)
{
    bool any = false;
    for (unsigned i = 0; i < self.grant_count; i++)
        any |= self.grants[i].swap_limits != NULL;
    if (any && self.grant_count > 1)
        strcpy(error, "a swappable grant must be its tenant's only grant, so no GPU is available; "
                      "request all of the GPUs in one device block or one \"prorata run\"");
    else if (any != SWAPPABLE)
        strcpy(error, "this process has loaded the wrong stub for its grant, so no GPU is "
                      "available; keep the LD_PRELOAD that came with the grant");
}

// Opens all grants or none. If any are mounted, the environment is ignored, since a tenant controls
// it.
static bool open_grants(char error[static ERROR_SIZE])
{
    *error = '\0';
    add_mounted_grants(error);
    if (!*error && !self.grant_count)
        add_environment_grants(error);
    if (!*error && !self.grant_count)
        strcpy(error,
               "this process has no grant, so no GPU is available; start it with a Nomad device "
               "block or \"prorata run\", and keep its " GRANT_PREFIX "* environment variables");
    if (!*error)
        check_swappable(error);
    if (*error)
        close_grants();
    return !*error;
}

// A forked child has none of its parent's record locks, device memory or other threads.
static void reset_after_fork(void)
{
    joined = false;
    open_lock = false;
    if (!opened) {
        self.grant_count = 0;
        self.share_count = 0;
    }
    for (unsigned i = 0; i < self.grant_count; i++) {
        grant_reset_after_fork(&self.grants[i]);
        timeslice_reset_after_fork(&self.grants[i]);
    }
    self.has_connected = false;
    self.connected_at = 0;
    host_clock_reset_after_fork();
    poller_reset_after_fork();
    for (struct share *share = self.shares; share < self.shares + self.share_count; share++) {
        struct share fresh = {
            .device = share->device, .part_count = share->part_count, .whole = share->whole};
        memcpy(fresh.parts, share->parts, sizeof fresh.parts);
        *share = fresh;
    }
    records_reset_after_fork();
    mutexes = (struct mutexes){0};
}

__attribute__((constructor)) static void register_fork_handler(void)
{
    on_fork_in_child(reset_after_fork);
}

struct tenant *tenant_get(void)
{
    if (opened)
        return &self;
    SCOPED_SPINLOCK(&open_lock);
    char error[ERROR_SIZE];
    if (!opened && !open_grants(error)) {
        LOG_ONCE("%s", error);
        return NULL;
    }
    opened = true;
    return &self;
}

struct tenant *tenant_join(void)
{
    if (joined)
        return &self;
    if (!tenant_get())
        return NULL;
    for (struct grant *grant = self.grants; grant < self.grants + self.grant_count; grant++) {
        const char *error = grant_join(grant);
        if (error) {
            LOG_ONCE("grant %.16s %s, so no GPU is available", grant->limits->id, error);
            return NULL;
        }
    }
    for (struct share *share = self.shares; share < self.shares + self.share_count; share++)
        log_debug("process %d has a memory limit of %.1f MiB on %.48s", getpid(),
                  mebibytes(share_balance(share).limit), share->device->uuid);
    joined = true;
    return &self;
}

unsigned tenant_list_devices(char *list)
{
    SCOPED_SPINLOCK(&open_lock);
    char error[ERROR_SIZE];
    unsigned count = opened || open_grants(error) ? self.share_count : 0;
    *list = '\0';
    for (unsigned i = 0; i < count; i++)
        list += sprintf(list, "%s%.47s", i ? "," : "", self.shares[i].device->uuid);
    if (!opened)
        close_grants();
    return count;
}

struct tenant *tenant_if_joined(void)
{
    return joined ? &self : NULL;
}

bool tenant_is_whole(void)
{
    const struct tenant *tenant = tenant_get();
    for (unsigned i = 0; tenant && i < tenant->share_count; i++)
        if (!tenant->shares[i].whole)
            return false;
    return tenant;
}
