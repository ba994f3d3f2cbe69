// Creating, listing, using and destroying vNPUs. Like the real driver, this one answers "bad
// argument" to an unknown template, a full chip, an id that is taken and a vNPU that is in use
// alike.
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "dcmi_state.h"

// Set aside for local use, so opening a simulated node reaches no real driver.
enum { NODE_MAJOR = 61, POLL_US = 10000 };

static uint32_t id_of(const struct chip *chip, uint32_t place)
{
    return FIRST_VNPU_ID + MAX_VNPUS * chip->physical_id + place;
}

// Returns NULL if the chip has no vNPU with the id.
static const struct template *find_vnpu(const struct chip *chip, uint32_t id)
{
    uint32_t place = id - id_of(chip, 0);
    return place < MAX_VNPUS && chip->vnpus[place] ? &chip->templates[chip->vnpus[place] - 1]
                                                   : NULL;
}

static struct template total_of(const struct chip *chip)
{
    return (struct template){"", chip->cores, chip->cpus, chip->memory_mib};
}

static struct template left_of(const struct chip *chip)
{
    struct template left = total_of(chip);
    for (uint32_t place = 0; place < MAX_VNPUS; place++) {
        const struct template *taken = find_vnpu(chip, id_of(chip, place));
        if (!taken)
            continue;
        left.cores -= taken->cores;
        left.cpus -= taken->cpus;
        left.memory_mib -= taken->memory_mib;
    }
    return left;
}

static struct dcmi_resources resources_of(struct template part)
{
    return (struct dcmi_resources){
        .ai_cores = (float)part.cores, .ai_cpus = part.cpus, .memory_mib = part.memory_mib};
}

// Without the privilege for a node it makes a plain file.
static void set_node(uint32_t id, bool exists)
{
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/dev/vdavinci%u", npu_root(), id);
    unlink(path);
    if (exists && mknod(path, S_IFCHR, makedev(NODE_MAJOR, id)) != 0)
        mknod(path, S_IFREG, 0);
    chmod(path, 0666);
}

// Lets an injected mishap happen at one moment of a change. The field is one of the visit's chip.
static int suffer(struct visit *visit, const uint32_t *mishap, enum mishap fail, enum mishap stall)
{
    int card = visit->chip->card, number = visit->chip->number;
    while (visit->result == DCMI_OK && *mishap == stall) {
        visit->chip->stalled = true;
        visit_save(visit);
        visit_end(visit);
        usleep(POLL_US);
        visit_chip(visit, card, number);
    }
    if (visit->result == DCMI_OK && *mishap == fail)
        visit->result = fail == FAIL_BEFORE ? DCMI_IOCTL_FAILED : DCMI_TIMEOUT;
    return visit->result;
}

static int add_vnpu(struct visit *visit, const struct dcmi_vnpu_order *order, uint32_t *id)
{
    struct chip *chip = visit->chip;
    uint32_t at = 0, place = order->id - id_of(chip, 0);
    while (at < MAX_TEMPLATES &&
           strncmp(chip->templates[at].name, order->template_name, sizeof chip->templates[at].name))
        at++;
    if (order->id == DCMI_ANY_ID)
        for (place = 0; place < chip->vnpu_room && chip->vnpus[place];)
            place++;
    if (at == MAX_TEMPLATES || !order->template_name[0] || place >= chip->vnpu_room ||
        chip->vnpus[place])
        return DCMI_BAD_ARGUMENT;
    if (list_holders(visit, WHOLE_CHIP, NULL, NULL))
        return DCMI_OCCUPIED;
    struct template left = left_of(chip), wanted = chip->templates[at];
    if (wanted.cores > left.cores || wanted.cpus > left.cpus || wanted.memory_mib > left.memory_mib)
        return DCMI_BAD_ARGUMENT;
    chip->vnpus[place] = at + 1;
    set_node(*id = id_of(chip, place), true);
    return visit_save(visit);
}

int dcmi_create_vdevice(int card, int chip, struct dcmi_vnpu_order *order,
                        struct dcmi_vnpu_made *made)
{
    VISIT visit = {0};
    if (!npu_is_owner())
        return DCMI_NOT_PERMITTED;
    if (!order || !made || (order->group != DCMI_ANY_ID && order->group > 3))
        return DCMI_BAD_ARGUMENT;
    *made = (struct dcmi_vnpu_made){0};
    if (visit_chip(&visit, card, chip) != DCMI_OK ||
        suffer(&visit, &visit.chip->create_mishap, FAIL_BEFORE, STALL_BEFORE) != DCMI_OK)
        return visit.result;
    visit.result = add_vnpu(&visit, order, &made->id);
    return suffer(&visit, &visit.chip->create_mishap, FAIL_AFTER, STALL_AFTER);
}

static int remove_vnpus(struct visit *visit, uint32_t id)
{
    struct chip *chip = visit->chip;
    if (id != DCMI_ALL_VNPUS && !find_vnpu(chip, id))
        return DCMI_NO_DEVICE;
    for (uint32_t place = 0; place < MAX_VNPUS; place++) {
        if (id != DCMI_ALL_VNPUS && id != id_of(chip, place))
            continue;
        if (list_holders(visit, place, NULL, NULL))
            return DCMI_BAD_ARGUMENT;
        chip->vnpus[place] = 0;
        set_node(id_of(chip, place), false);
        visit_save(visit);
    }
    return visit->result;
}

int dcmi_set_destroy_vdevice(int card, int chip, uint32_t id)
{
    VISIT visit = {0};
    if (!npu_is_owner())
        return DCMI_NOT_PERMITTED;
    if (visit_chip(&visit, card, chip) != DCMI_OK ||
        suffer(&visit, &visit.chip->destroy_mishap, FAIL_BEFORE, STALL_BEFORE) != DCMI_OK)
        return visit.result;
    visit.result = remove_vnpus(&visit, id);
    return suffer(&visit, &visit.chip->destroy_mishap, FAIL_AFTER, STALL_AFTER);
}

static int describe_vnpu(const struct visit *visit, struct dcmi_vnpu *info)
{
    const struct template *template = find_vnpu(visit->chip, info->id);
    if (!template)
        return DCMI_BAD_ARGUMENT;
    uint32_t place = info->id - id_of(visit->chip, 0);
    *info = (struct dcmi_vnpu){
        .id = info->id,
        .container_used = list_holders(visit, place, NULL, NULL) > 0,
        .function = place + 1,
        .resources = resources_of(*template),
    };
    memcpy(info->template_name, template->name, sizeof info->template_name);
    return DCMI_OK;
}

static void describe_total(const struct chip *chip, struct dcmi_total *total)
{
    *total = (struct dcmi_total){.resources = resources_of(total_of(chip))};
    for (uint32_t place = 0; place < MAX_VNPUS; place++)
        if (chip->vnpus[place])
            total->vnpu_ids[total->vnpu_count++] = id_of(chip, place);
}

int dcmi_get_device_info(int card, int chip, int command, uint32_t sub, void *buffer,
                         uint32_t *size)
{
    static const uint32_t sizes[] = {
        [DCMI_VNPU_ONE] = sizeof(struct dcmi_vnpu),
        [DCMI_VNPU_TOTAL] = sizeof(struct dcmi_total),
        [DCMI_VNPU_FREE] = sizeof(struct dcmi_free),
    };
    VISIT visit = {0};
    if (command != DCMI_VNPU || sub > DCMI_VNPU_FREE)
        return DCMI_NOT_SUPPORTED;
    if (!buffer || !size || *size != sizes[sub])
        return DCMI_BAD_ARGUMENT;
    if (visit_chip(&visit, card, chip) != DCMI_OK)
        return visit.result;
    if (sub == DCMI_VNPU_ONE)
        return describe_vnpu(&visit, buffer);
    if (sub == DCMI_VNPU_TOTAL)
        describe_total(visit.chip, buffer);
    else
        *(struct dcmi_free *)buffer =
            (struct dcmi_free){.resources = resources_of(left_of(visit.chip))};
    return DCMI_OK;
}

int simulated_take_memory(int card, int chip, uint32_t vnpu_id, uint32_t mib)
{
    VISIT visit = {0};
    if (visit_chip(&visit, card, chip) != DCMI_OK)
        return visit.result;
    const struct template *template = find_vnpu(visit.chip, vnpu_id);
    if (vnpu_id && !template)
        return DCMI_NO_DEVICE;
    if (!vnpu_id && left_of(visit.chip).cores != visit.chip->cores)
        return DCMI_OCCUPIED; // a chip with any vNPU cannot also be used whole
    uint32_t place = vnpu_id ? vnpu_id - id_of(visit.chip, 0) : WHOLE_CHIP;
    uint64_t room = vnpu_id ? template->memory_mib : visit.chip->memory_mib - visit.chip->idle_mib;
    if (mib == 0 || list_holders(&visit, place, NULL, NULL) + mib > room)
        return DCMI_BAD_ARGUMENT;
    return hold_memory(&visit, place, mib) ? DCMI_OK : DCMI_INTERNAL;
}
