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

// This major number is reserved for local use, so opening a simulated node reaches no real driver.
enum { NODE_MAJOR = 61, POLL_US = 10000 };

static uint32_t id_of(const struct chip *chip, uint32_t slot)
{
    return FIRST_VNPU_ID + MAX_VNPUS * chip->physical_id + slot;
}

// Returns NULL if the chip has no vNPU with the id.
static const struct template *find_vnpu(const struct chip *chip, uint32_t id)
{
    uint32_t slot = id - id_of(chip, 0);
    return slot < MAX_VNPUS && chip->vnpus[slot] ? &chip->templates[chip->vnpus[slot] - 1] : NULL;
}

static struct template total_of(const struct chip *chip)
{
    return (struct template){"", chip->cores, chip->cpus, chip->memory_mib};
}

static struct template remaining_of(const struct chip *chip)
{
    struct template left = total_of(chip);
    for (uint32_t slot = 0; slot < MAX_VNPUS; slot++) {
        const struct template *taken = find_vnpu(chip, id_of(chip, slot));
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

// Applies an injected fault at one point of a change. `fault_mode` points into the transaction's
// chip.
static int inject_fault(struct transaction *txn, const uint32_t *fault_mode, enum fault_mode fail,
                        enum fault_mode stall)
{
    int card = txn->chip->card;
    int number = txn->chip->number;
    while (txn->result == DCMI_OK && *fault_mode == stall) {
        txn->chip->stalled = true;
        txn_save(txn);
        txn_end(txn);
        usleep(POLL_US);
        txn_begin_on_chip(txn, card, number);
    }
    if (txn->result == DCMI_OK && *fault_mode == fail)
        txn->result = fail == FAIL_BEFORE ? DCMI_IOCTL_FAILED : DCMI_TIMEOUT;
    return txn->result;
}

static int add_vnpu(struct transaction *txn, const struct dcmi_vnpu_order *order, uint32_t *id)
{
    struct chip *chip = txn->chip;
    uint32_t at = 0;
    uint32_t slot = order->id - id_of(chip, 0);
    while (at < MAX_TEMPLATES &&
           strncmp(chip->templates[at].name, order->template_name, sizeof chip->templates[at].name))
        at++;
    if (order->id == DCMI_ANY_ID)
        for (slot = 0; slot < chip->vnpu_capacity && chip->vnpus[slot];)
            slot++;
    if (at == MAX_TEMPLATES || !order->template_name[0] || slot >= chip->vnpu_capacity ||
        chip->vnpus[slot])
        return DCMI_BAD_ARGUMENT;
    if (list_holders(txn, WHOLE_CHIP, NULL, NULL))
        return DCMI_OCCUPIED;
    struct template left = remaining_of(chip);
    struct template wanted = chip->templates[at];
    if (wanted.cores > left.cores || wanted.cpus > left.cpus || wanted.memory_mib > left.memory_mib)
        return DCMI_BAD_ARGUMENT;
    chip->vnpus[slot] = at + 1;
    *id = id_of(chip, slot);
    set_node(*id, true);
    return txn_save(txn);
}

int dcmi_create_vdevice(int card, int chip, struct dcmi_vnpu_order *order,
                        struct dcmi_vnpu_made *created)
{
    SCOPED_TRANSACTION txn = {0};
    if (!npu_is_owner())
        return DCMI_NOT_PERMITTED;
    if (!order || !created || (order->group != DCMI_ANY_ID && order->group > 3))
        return DCMI_BAD_ARGUMENT;
    *created = (struct dcmi_vnpu_made){0};
    if (txn_begin_on_chip(&txn, card, chip) != DCMI_OK ||
        inject_fault(&txn, &txn.chip->create_fault, FAIL_BEFORE, STALL_BEFORE) != DCMI_OK)
        return txn.result;
    txn.result = add_vnpu(&txn, order, &created->id);
    return inject_fault(&txn, &txn.chip->create_fault, FAIL_AFTER, STALL_AFTER);
}

static int remove_vnpus(struct transaction *txn, uint32_t id)
{
    struct chip *chip = txn->chip;
    if (id != DCMI_ALL_VNPUS && !find_vnpu(chip, id))
        return DCMI_NO_DEVICE;
    for (uint32_t slot = 0; slot < MAX_VNPUS; slot++) {
        if (id != DCMI_ALL_VNPUS && id != id_of(chip, slot))
            continue;
        if (list_holders(txn, slot, NULL, NULL))
            return DCMI_BAD_ARGUMENT;
        chip->vnpus[slot] = 0;
        set_node(id_of(chip, slot), false);
        txn_save(txn);
    }
    return txn->result;
}

int dcmi_set_destroy_vdevice(int card, int chip, uint32_t id)
{
    SCOPED_TRANSACTION txn = {0};
    if (!npu_is_owner())
        return DCMI_NOT_PERMITTED;
    if (txn_begin_on_chip(&txn, card, chip) != DCMI_OK ||
        inject_fault(&txn, &txn.chip->destroy_fault, FAIL_BEFORE, STALL_BEFORE) != DCMI_OK)
        return txn.result;
    txn.result = remove_vnpus(&txn, id);
    return inject_fault(&txn, &txn.chip->destroy_fault, FAIL_AFTER, STALL_AFTER);
}

static int describe_vnpu(const struct transaction *txn, struct dcmi_vnpu *info)
{
    const struct template *template = find_vnpu(txn->chip, info->id);
    if (!template)
        return DCMI_BAD_ARGUMENT;
    uint32_t slot = info->id - id_of(txn->chip, 0);
    *info = (struct dcmi_vnpu){
        .id = info->id,
        .container_used = list_holders(txn, slot, NULL, NULL) > 0,
        .function = slot + 1,
        .resources = resources_of(*template),
    };
    memcpy(info->template_name, template->name, sizeof info->template_name);
    return DCMI_OK;
}

static void describe_total(const struct chip *chip, struct dcmi_total *total)
{
    *total = (struct dcmi_total){.resources = resources_of(total_of(chip))};
    for (uint32_t slot = 0; slot < MAX_VNPUS; slot++)
        if (chip->vnpus[slot])
            total->vnpu_ids[total->vnpu_count++] = id_of(chip, slot);
}

int dcmi_get_device_info(int card, int chip, int command, uint32_t sub, void *buffer,
                         uint32_t *size)
{
    static const uint32_t sizes[] = {
        [DCMI_VNPU_ONE] = sizeof(struct dcmi_vnpu),
        [DCMI_VNPU_TOTAL] = sizeof(struct dcmi_total),
        [DCMI_VNPU_FREE] = sizeof(struct dcmi_free),
    };
    SCOPED_TRANSACTION txn = {0};
    if (command != DCMI_VNPU || sub > DCMI_VNPU_FREE)
        return DCMI_NOT_SUPPORTED;
    if (!buffer || !size || *size != sizes[sub])
        return DCMI_BAD_ARGUMENT;
    if (txn_begin_on_chip(&txn, card, chip) != DCMI_OK)
        return txn.result;
    if (sub == DCMI_VNPU_ONE)
        return describe_vnpu(&txn, buffer);
    if (sub == DCMI_VNPU_TOTAL)
        describe_total(txn.chip, buffer);
    else
        *(struct dcmi_free *)buffer =
            (struct dcmi_free){.resources = resources_of(remaining_of(txn.chip))};
    return DCMI_OK;
}

int simulated_take_memory(int card, int chip, uint32_t vnpu_id, uint32_t mib)
{
    SCOPED_TRANSACTION txn = {0};
    if (txn_begin_on_chip(&txn, card, chip) != DCMI_OK)
        return txn.result;
    const struct template *template = find_vnpu(txn.chip, vnpu_id);
    if (vnpu_id && !template)
        return DCMI_NO_DEVICE;
    if (!vnpu_id && remaining_of(txn.chip).cores != txn.chip->cores)
        return DCMI_OCCUPIED; // a chip with any vNPU cannot also be used whole
    uint32_t slot = vnpu_id ? vnpu_id - id_of(txn.chip, 0) : WHOLE_CHIP;
    uint64_t capacity = vnpu_id ? template->memory_mib : txn.chip->memory_mib - txn.chip->idle_mib;
    if (mib == 0 || list_holders(&txn, slot, NULL, NULL) + mib > capacity)
        return DCMI_BAD_ARGUMENT;
    return hold_memory(&txn, slot, mib) ? DCMI_OK : DCMI_INTERNAL;
}
