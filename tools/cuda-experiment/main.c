// Measures a driver for gpu-check. It is an ordinary CUDA application, which knows nothing of
// prorata, and it changes no setting of the GPU.
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "experiment.h"

static const struct {
    const char *name;
    experiment *run;
    int argument_count;
    const char *usage;
} experiments[] = {
    {"graph", graph_memory, 0, "memory that graphs of 1,000 kernels take"},
    {"stack", stack_memory, 0, "memory that a kernel with an 8 KiB frame takes"},
    {"managed", managed_memory, 1, "BYTES: when managed memory is taken from the GPU"},
    {"thread", thread_id, 0, "the id that NVML lists if a second thread starts CUDA"},
    {"import", imported_memory, 1, "vmm|ipc: whether an importer is charged for shared memory"},
    {"clocks", sample_clocks, 1, "UUID: clocks, power and utilization, for each line of input"},
    {"copies", host_copies, 1, "BYTES: pinned and pageable copies"},
    {"link", link_rate, 1, "BYTES: the rate of pinned copies to the GPU, one after another"},
    {"memfd", memfd_costs, 3, "BYTES THREADS small|transparent|huge: making and pinning a memfd"},
    {"vmm", vmm_costs, 2, "CHUNK_BYTES COUNT: the time of each VMM call"},
    {"churn", vmm_churn, 1, "CHUNK_BYTES: maps and releases chunks until the input ends"},
    {"handover", vmm_handover, 1, "BYTES: how soon another process can take released memory"},
    {"crossing", chunk_crossing, 0, "copies, fills and graphs over several chunks"},
    {"vmm-questions", vmm_questions, 0, "what other calls make of VMM memory"},
    {"drain-questions", drain_questions, 0, "cuCtxRecordEvent"},
    {"fault-question", fault_question, 0, "unmaps memory that a queued kernel writes (XID 31)"},
    {"access-question", access_question, 0, "makes memory read-only under a queued write (XID 31)"},
    {"peer-questions", peer_questions, 0, "what a second GPU can reach (XID 31)"},
    {"checkpoint", checkpoint, 2, "BYTES REGISTERED_BYTES: the driver's checkpoint and restore"},
};

enum { EXPERIMENTS = sizeof experiments / sizeof *experiments };

size_t number(const char *text)
{
    char *end;
    errno = 0;
    size_t value = strtoull(text, &end, 10);
    if (errno || *text < '0' || *text > '9' || *end)
        fail("\"%s\" is not a whole number", text);
    return value;
}

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (int i = 0; argc > 1 && i < EXPERIMENTS; i++) {
        if (!strcmp(argv[1], experiments[i].name) && argc == 2 + experiments[i].argument_count) {
            experiments[i].run(argv + 2);
            return EXIT_SUCCESS;
        }
    }
    fputs("usage: cuda-experiment NAME [ARGUMENT...]\n", stderr);
    for (int i = 0; i < EXPERIMENTS; i++)
        fprintf(stderr, "  %-16s %s\n", experiments[i].name, experiments[i].usage);
    return EXIT_FAILURE;
}
