// The simulator's npu-smi. Where there is a /dev/davinci_manager, as in a container, it reaches
// only the devices that /dev has nodes for; elsewhere it reaches every chip.
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "dcmi_state.h"

static const char usage[] =
    "usage: npu-smi info\n"
    "       npu-smi set -t create-vnpu -i CARD -c CHIP -f TEMPLATE [-v ID]\n"
    "       npu-smi set -t destroy-vnpu -i CARD -c CHIP -v ID\n"
    "       npu-smi take MIB [wait]    (only in the simulator)\n";

// A chip, or one of its vNPUs.
struct npu {
    int card, chip;
    uint32_t id;
    bool is_vnpu;
    char name[32];
    uint64_t memory_mib;
};

static struct npu npus[MAX_CHIPS * (MAX_VNPUS + 1)];
static int npu_count;

// Returns the exit status.
static int print_usage(void)
{
    fputs(usage, stderr);
    return 2;
}

static void must(int result, const char *what)
{
    if (result == DCMI_OK)
        return;
    fprintf(stderr, "npu-smi: %s: error %d\n", what, result);
    exit(1);
}

static bool is_isolated(void)
{
    return access("/dev/davinci_manager", F_OK) == 0;
}

// No driver is behind a simulated node, so all that opening shows is whether it is allowed.
static bool can_open(uint32_t id)
{
    char path[32];
    snprintf(path, sizeof path, "/dev/davinci%u", id);
    int fd = open(path, O_RDWR);
    return fd >= 0 ? close(fd) == 0 : errno == ENXIO || errno == ENODEV;
}

static void add(struct npu npu, const char *name, size_t name_size, uint64_t memory_mib)
{
    memcpy(npu.name, name, name_size);
    npu.memory_mib = memory_mib;
    if (!is_isolated() || can_open(npu.id))
        npus[npu_count++] = npu;
}

static void find_on_chip(int card, int chip)
{
    struct npu npu = {.card = card, .chip = chip};
    struct dcmi_chip_info info;
    struct dcmi_total total;
    uint32_t size = sizeof total;
    int logic;
    if (dcmi_get_device_logic_id(&logic, card, chip) != DCMI_OK)
        return;
    must(dcmi_get_device_phyid_from_logicid(logic, &npu.id), "read a physical id");
    must(dcmi_get_device_chip_info(card, chip, &info), "read a chip");
    must(dcmi_get_device_info(card, chip, DCMI_VNPU, DCMI_VNPU_TOTAL, &total, &size), "list vNPUs");
    add(npu, info.chip_name, sizeof info.chip_name, total.resources.memory_mib);
    for (uint32_t i = 0; i < total.vnpu_count; i++) {
        struct dcmi_vnpu vnpu = {.id = total.vnpu_ids[i]};
        size = sizeof vnpu;
        npu.id = vnpu.id;
        npu.is_vnpu = true;
        if (dcmi_get_device_info(card, chip, DCMI_VNPU, DCMI_VNPU_ONE, &vnpu, &size) == DCMI_OK)
            add(npu, vnpu.template_name, sizeof vnpu.template_name, vnpu.resources.memory_mib);
    }
}

static void find_all(void)
{
    int count;
    int cards[DCMI_MAX_CARDS];
    int chips;
    int mcu;
    int cpu;
    must(dcmi_get_card_list(&count, cards, DCMI_MAX_CARDS), "list the cards");
    for (int i = 0; i < count; i++) {
        must(dcmi_get_device_id_in_card(cards[i], &chips, &mcu, &cpu), "list the chips");
        for (int chip = 0; chip < chips; chip++)
            find_on_chip(cards[i], chip);
    }
}

static int info(void)
{
    find_all();
    printf("%-5s %-5s %-6s %-16s %s\n", "CARD", "CHIP", "ID", "NAME (simulated)", "MEMORY");
    for (struct npu *npu = npus; npu < npus + npu_count; npu++)
        printf("%-5d %-5d %-6u %-16s %lu MiB\n", npu->card, npu->chip, npu->id, npu->name,
               (unsigned long)npu->memory_mib);
    return 0;
}

static int take(uint32_t mib, bool wait)
{
    find_all();
    must(npu_count ? DCMI_OK : DCMI_NO_DEVICE, "find an NPU");
    must(simulated_take_memory(npus->card, npus->chip, npus->is_vnpu ? npus->id : 0, mib),
         "take memory");
    printf("took %u MiB of %u\n", mib, npus->id);
    fflush(stdout);
    while (wait)
        pause();
    return 0;
}

static int set(int argc, char **argv)
{
    const char *action = "";
    int card = -1;
    int chip = -1;
    struct dcmi_vnpu_order order = {.id = DCMI_ANY_ID, .group = DCMI_ANY_ID};
    while (true) {
        int option = getopt(argc, argv, "t:i:c:f:v:");
        if (option == -1)
            break;
        if (option == 't')
            action = optarg;
        else if (option == 'i')
            card = atoi(optarg);
        else if (option == 'c')
            chip = atoi(optarg);
        else if (option == 'f')
            snprintf(order.template_name, sizeof order.template_name, "%s", optarg);
        else if (option == 'v')
            order.id = (uint32_t)atoi(optarg);
        else
            return print_usage();
    }
    struct dcmi_vnpu_made created;
    if (strcmp(action, "create-vnpu") == 0) {
        must(dcmi_create_vdevice(card, chip, &order, &created), "create a vNPU");
        printf("created vNPU %u\n", created.id);
    } else if (strcmp(action, "destroy-vnpu") == 0) {
        must(dcmi_set_destroy_vdevice(card, chip, order.id), "destroy a vNPU");
    } else {
        return print_usage();
    }
    return 0;
}

int main(int argc, char **argv)
{
    must(dcmi_init(), "start DCMI");
    if (argc == 2 && strcmp(argv[1], "info") == 0)
        return info();
    if (argc >= 3 && strcmp(argv[1], "take") == 0)
        return take((uint32_t)atoi(argv[2]), argc > 3);
    if (argc >= 2 && strcmp(argv[1], "set") == 0)
        return set(argc - 1, argv + 1);
    return print_usage();
}
