// The simulated Ascend driver's state: one file among the driver's libraries, which containers get
// read-only. internal/simroot/npu_state.go mirrors it.
#pragma once

#include <stdbool.h>

#include "../device/ascend/dcmi.h"

#define EXPORTED __attribute__((visibility("default")))

enum { NPU_MAGIC = 0x55504e50, NPU_VERSION = 1, MAX_CHIPS = 16, MAX_TEMPLATES = 8, MAX_VNPUS = 16 };
enum { FIRST_VNPU_ID = 100, WHOLE_CHIP = MAX_VNPUS };
enum condition { CHIP_HEALTHY, CHIP_LOST, CHIP_HUNG };
// What goes wrong with a create or a destroy, before or after it has taken effect.
enum fault_mode { NO_FAULT, FAIL_BEFORE, FAIL_AFTER, STALL_BEFORE, STALL_AFTER };

struct template
{
    char name[16];
    uint32_t cores, cpus, memory_mib;
};

struct chip {
    char name[32];
    struct dcmi_die_id die;
    int32_t card, number;
    uint32_t physical_id, cores, cpus, memory_mib, idle_mib, has_hbm, vnpu_capacity;
    struct template templates[MAX_TEMPLATES];
    uint32_t condition, alarm, create_fault, destroy_fault, stalled;
    uint32_t vnpus[MAX_VNPUS]; // one more than the position of each one's template, or zero
};

struct npu_state {
    uint32_t magic, version, vnpu_mode, chip_count;
    struct chip chips[MAX_CHIPS]; // by logic id
};

// A call's exclusive hold on the state, which ends with its scope.
struct transaction {
    struct npu_state state;
    struct chip *chip;
    int result;
    bool locked;
};

void txn_end(struct transaction *txn);
#define SCOPED_TRANSACTION __attribute__((cleanup(txn_end))) struct transaction

bool npu_open(void);
// Only the state's owner may change it, as only root may on a real host.
bool npu_is_owner(void);
// The folder that stands for "/".
const char *npu_root(void);

// These return the visit's result. The second waits for as long as the chip hangs.
int txn_begin(struct transaction *txn);
int txn_begin_on_chip(struct transaction *txn, int card, int number);
int txn_save(struct transaction *txn);

// Memory is held by a read lock on the state file, so that it goes with its process.
bool hold_memory(const struct transaction *txn, unsigned slot, uint32_t mib);
// Adds those who hold memory in a vNPU, or on the WHOLE_CHIP, to a list. Returns their MiB.
uint64_t list_holders(const struct transaction *txn, unsigned slot, struct dcmi_process *list,
                      int *count);

#define DECLARE(name, parameters, arguments) EXPORTED int name parameters;
DCMI_FUNCTIONS(DECLARE)
EXPORTED int dcmi_init(void);
// Stands for a CANN program: takes memory of a chip, or of its vNPU with this id if that is not 0.
EXPORTED int simulated_take_memory(int card, int chip, uint32_t vnpu_id, uint32_t mib);
