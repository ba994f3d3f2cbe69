#include "tenant.h"

#include <dirent.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "arbiter.h"
#include "environment.h"
#include "keeper.h"
#include "log.h"
#include "records.h"

enum { PROBLEM_SIZE = 400 };

static struct tenant self;
static spinlock opening;
static atomic_bool opened, joined;

static int compare_devices(const struct device_limits *a, const struct device_limits *b)
{
    if (a->card_index != b->card_index)
        return a->card_index < b->card_index ? -1 : 1;
    return strncmp(a->uuid, b->uuid, UUID_TEXT_SIZE);
}

// Returns the tenant's share of a device, which is inserted in order if it is new.
static struct share *share_for(const struct device_limits *device)
{
    struct share *end = self.shares + self.share_count, *at = self.shares;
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

static const char *add_grant(const char *folder)
{
    if (self.grant_count == TENANT_MAX_GRANTS)
        return "a tenant may hold at most 16 grants";
    struct grant *grant = &self.grants[self.grant_count];
    const char *problem = grant_open(grant, folder);
    if (problem)
        return problem;
    for (const struct grant *other = self.grants; other < grant; other++) {
        if (memcmp(other->limits->id, grant->limits->id, sizeof grant->limits->id) == 0) {
            grant_close(grant); // named twice, it still counts once
            return NULL;
        }
    }
    self.grant_count++;
    for (unsigned device = 0; device < grant->device_count; device++) {
        struct share *share = share_for(&grant->limits->devices[device]);
        if (!share || share->part_count == TENANT_MAX_GRANTS)
            return "a tenant may hold at most 64 devices";
        share->parts[share->part_count++] = (struct share_part){grant, device};
    }
    return NULL;
}

static void add_or_explain(const char *id, int id_length, const char *folder, char *problem)
{
    const char *cause = add_grant(folder);
    if (cause)
        snprintf(problem, PROBLEM_SIZE,
                 "cannot use grant %.*s (%s), so no GPU is available; `prorata status` on the host "
                 "lists the live grants",
                 id_length, id, cause);
}

static void add_mounted_grants(char *problem)
{
    DIR *mounts = opendir(MOUNT_FOLDER);
    if (!mounts)
        return;
    for (struct dirent *entry; !*problem && (entry = readdir(mounts));) {
        char folder[sizeof MOUNT_FOLDER + NAME_MAX + 1];
        snprintf(folder, sizeof folder, MOUNT_FOLDER "/%s", entry->d_name);
        if (entry->d_name[0] != '.')
            add_or_explain(entry->d_name, NAME_MAX, folder, problem);
    }
    closedir(mounts);
}

static void add_named_grants(char *problem)
{
    for (char **entry = environ; !*problem && entry && *entry; entry++) {
        if (strncmp(*entry, GRANT_PREFIX, strlen(GRANT_PREFIX)) != 0)
            continue;
        const char *id = *entry + strlen(GRANT_PREFIX), *equals = strchr(id, '=');
        if (equals)
            add_or_explain(id, (int)(equals - id), equals + 1, problem);
    }
}

static void close_grants(void)
{
    while (self.grant_count)
        grant_close(&self.grants[--self.grant_count]);
    self.share_count = 0;
}

// Opens every grant or none. Where grants are mounted, the environment has no say.
static bool open_grants(char problem[static PROBLEM_SIZE])
{
    *problem = '\0';
    add_mounted_grants(problem);
    if (!*problem && !self.grant_count)
        add_named_grants(problem);
    if (!*problem && !self.grant_count)
        strcpy(problem, "this process has no grant, so no GPU is available; start it with a Nomad "
                        "device block or `prorata run`, and keep its " GRANT_PREFIX "* variables");
    if (*problem)
        close_grants();
    return !*problem;
}

// A forked child has none of its parent's record locks, device memory or other threads.
static void forget_parent(void)
{
    opening = joined = false;
    if (!opened)
        self.grant_count = self.share_count = 0;
    for (unsigned i = 0; i < self.grant_count; i++) {
        grant_forget(&self.grants[i]);
        arbiter_forget(&self.grants[i]);
    }
    self.dialed_at = 0;
    keeper_forget();
    for (struct share *share = self.shares; share < self.shares + self.share_count; share++) {
        struct share fresh = {
            .device = share->device, .part_count = share->part_count, .whole = share->whole};
        memcpy(fresh.parts, share->parts, sizeof fresh.parts);
        *share = fresh;
    }
    records_forget();
    mutexes = (struct mutexes){0};
}

__attribute__((constructor)) static void watch_forks(void)
{
    after_fork(forget_parent);
}

struct tenant *tenant_get(void)
{
    if (opened)
        return &self;
    HOLD(&opening);
    char problem[PROBLEM_SIZE];
    if (!opened && !open_grants(problem)) {
        SAY_ONCE("%s", problem);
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
        const char *problem = grant_join(grant);
        if (problem) {
            SAY_ONCE("grant %.16s %s, so no GPU is available", grant->limits->id, problem);
            return NULL;
        }
    }
    for (struct share *share = self.shares; share < self.shares + self.share_count; share++)
        log_line("process %d has %.1f MiB of %.48s", getpid(),
                 mebibytes(share_balance(share).limit), share->device->uuid);
    joined = true;
    return &self;
}

unsigned tenant_list_devices(char *list)
{
    HOLD(&opening);
    char problem[PROBLEM_SIZE];
    unsigned count = opened || open_grants(problem) ? self.share_count : 0;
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
