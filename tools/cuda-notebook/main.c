// Stands for a notebook: it keeps data on the GPU, changes it in cells, idles in between, and
// checks that it reads back what it wrote. It prints a line for each step, in cuda-probe's form,
// and its exit status is 1 if any word was ever wrong, or if its last check failed.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "notebook.h"
#include "util.h"

static const char usage[] =
    "usage: cuda-notebook [NAME=VALUE...]\n"
    "  mib=64      of data, in all         blocks=2   for each thread, of a multiple of 2 MiB\n"
    "  mapped=0    how many of those use the VMM API, and not cuMemAlloc\n"
    "  threads=1   each with its own data  devices=1  that the threads are spread over\n"
    "  ns=1000000  the time of a kernel    kernels=1  in a cell, for each block\n"
    "  graph=0     1 to replay a graph, and 2 to capture it anew for each cell\n"
    "  churn=0     1 to replace a block after each cell\n"
    "  think=0     up to so many nanoseconds of sleep after a cell, at random\n"
    "  cells=0     runs so many, checks and exits. With 0 it reads steps from its input:\n"
    "    cell      runs one, and checks a sample     check   checks every word\n"
    "    busy      runs cells until the next step    free    frees all of the data\n"
    "    progress  only reports, and does not end busy\n";

// The simulator knows this kernel by its name.
static const char add_ptx[] =
    ".version 6.0\n.target sm_50\n.address_size 64\n"
    ".visible .entry add(.param .u64 address, .param .u64 bytes, .param .u64 stride,\n"
    "                    .param .u64 value, .param .u64 ns) {\n"
    "  .reg .u64 base, size, step, amount, at, word, place, now, end; .reg .pred p;\n"
    "  ld.param.u64 base, [address]; ld.param.u64 size, [bytes]; ld.param.u64 step, [stride];\n"
    "  ld.param.u64 amount, [value]; ld.param.u64 end, [ns];\n"
    "  mov.u64 now, %globaltimer; add.u64 end, end, now; mov.u64 at, 0;\n"
    "NEXT: add.u64 place, base, at; ld.u64 word, [place]; add.u64 word, word, amount;\n"
    "  st.u64 [place], word; add.u64 at, at, step; setp.lt.u64 p, at, size; @p bra NEXT;\n"
    "WAIT: mov.u64 now, %globaltimer; setp.lt.u64 p, now, end; @p bra WAIT;\n"
    "  ret;\n}\n";

enum { MAX_THREADS = 16, MAX_BLOCKS = 64, SAMPLE_BYTES = 4096, GRANULE = 2 << 20 };

static struct {
    uint64_t mib, blocks, mapped, threads, devices, ns, kernels, graph, churn, think, cells;
} settings = {.mib = 64, .blocks = 2, .threads = 1, .devices = 1, .ns = 1000000, .kernels = 1};

struct worker {
    pthread_t thread;
    CUresult (*task)(struct worker *);
    CUresult result;
    CUcontext context;
    CUstream stream;
    CUfunction add;
    CUgraphExec graph;
    struct block blocks[MAX_BLOCKS];
    unsigned random;
};

static struct worker workers[MAX_THREADS];
static _Atomic uint64_t cells_run, wrong_words;
static atomic_bool is_busy;

#define EACH_BLOCK(block, worker)                                                                  \
    for (struct block *block = (worker)->blocks; block < (worker)->blocks + settings.blocks;       \
         block++)

static CUresult make_block(struct worker *worker, struct block *block)
{
    size_t bytes = (settings.mib << 20) / settings.threads / settings.blocks / GRANULE * GRANULE;
    return block_make(block, bytes, (uint64_t)(block - worker->blocks) < settings.mapped);
}

static CUresult load(struct worker *worker)
{
    CUmodule module;
    TRY(cuDevicePrimaryCtxRetain(&worker->context,
                                 (int)((uint64_t)(worker - workers) % settings.devices)));
    TRY(cuCtxSetCurrent(worker->context));
    TRY(cuStreamCreate(&worker->stream, CU_STREAM_NON_BLOCKING));
    TRY(cuModuleLoadData(&module, add_ptx));
    TRY(cuModuleGetFunction(&worker->add, module, "add"));
    worker->random = (unsigned)now_ns();
    EACH_BLOCK (block, worker)
        TRY(make_block(worker, block));
    return CUDA_SUCCESS;
}

static CUresult launch_all(struct worker *worker, bool is_captured)
{
    for (uint64_t i = 0; i < settings.kernels; i++) {
        EACH_BLOCK (block, worker) {
            void *parameters[] = {&block->address, &block->bytes, &(uint64_t){STRIDE},
                                  &(uint64_t){INCREMENT}, &settings.ns};
            TRY(cuLaunchKernel(worker->add, 1, 1, 1, 1, 1, 1, 0, worker->stream, parameters, NULL));
            block->cells += !is_captured;
        }
    }
    return CUDA_SUCCESS;
}

static CUresult launch_graph(struct worker *worker)
{
    if (!worker->graph) {
        CUgraph graph;
        TRY(cuStreamBeginCapture_v2(worker->stream, CU_STREAM_CAPTURE_MODE_RELAXED));
        TRY(launch_all(worker, true));
        TRY(cuStreamEndCapture(worker->stream, &graph));
        TRY(cuGraphInstantiateWithFlags(&worker->graph, graph, 0));
        TRY(cuGraphDestroy(graph));
    }
    TRY(cuGraphLaunch(worker->graph, worker->stream));
    EACH_BLOCK (block, worker)
        block->cells += settings.kernels;
    return CUDA_SUCCESS;
}

static CUresult check(const struct block *block, size_t offset, size_t bytes)
{
    uint64_t wrong = 0;
    CUresult result = block->address ? block_check(block, offset, bytes, &wrong) : CUDA_SUCCESS;
    if (wrong)
        fprintf(stderr, "cuda-notebook: %llu wrong words\n", (unsigned long long)wrong);
    wrong_words += wrong;
    return result;
}

static CUresult run_cell(struct worker *worker)
{
    TRY(settings.graph ? launch_graph(worker) : launch_all(worker, false));
    TRY(cuStreamSynchronize(worker->stream));
    struct block *block = &worker->blocks[(uint64_t)rand_r(&worker->random) % settings.blocks];
    TRY(check(block, (size_t)rand_r(&worker->random) % (block->bytes / STRIDE) * STRIDE,
              SAMPLE_BYTES));
    if (worker->graph && (settings.graph == 2 || settings.churn)) {
        TRY(cuGraphExecDestroy(worker->graph));
        worker->graph = NULL;
    }
    if (settings.churn) {
        TRY(check(block, 0, block->bytes));
        TRY(block_free(block));
        TRY(make_block(worker, block));
    }
    cells_run++;
    return CUDA_SUCCESS;
}

static CUresult run_cells(struct worker *worker)
{
    for (uint64_t done = 0; settings.cells ? done < settings.cells : is_busy; done++) {
        TRY(run_cell(worker));
        double think_ns = (double)settings.think * rand_r(&worker->random) / RAND_MAX;
        struct timespec think = timespec_of((uint64_t)think_ns);
        if (settings.think)
            nanosleep(&think, NULL);
    }
    return CUDA_SUCCESS;
}

static CUresult check_all(struct worker *worker)
{
    EACH_BLOCK (block, worker)
        TRY(check(block, 0, block->bytes));
    return CUDA_SUCCESS;
}

static CUresult free_all(struct worker *worker)
{
    EACH_BLOCK (block, worker)
        TRY(block_free(block));
    return CUDA_SUCCESS;
}

static void *run_task(void *argument)
{
    struct worker *worker = argument;
    cuCtxSetCurrent(worker->context);
    worker->result = worker->task(worker);
    block_close_buffer();
    return NULL;
}

static void start(CUresult (*task)(struct worker *))
{
    for (struct worker *worker = workers; worker < workers + settings.threads; worker++) {
        worker->task = task;
        if (pthread_create(&worker->thread, NULL, run_task, worker) != 0)
            abort();
    }
}

static CUresult join(void)
{
    CUresult result = CUDA_SUCCESS;
    for (struct worker *worker = workers; worker < workers + settings.threads; worker++) {
        pthread_join(worker->thread, NULL);
        result = result ? result : worker->result;
    }
    return result;
}

static CUresult report(const char *step, CUresult result, uint64_t began)
{
    printf("%s result=%d wrong=%llu cells=%llu ns=%llu pid=%d\n", step, result,
           (unsigned long long)wrong_words, (unsigned long long)cells_run,
           (unsigned long long)(now_ns() - began), getpid());
    fflush(stdout);
    return result;
}

static CUresult run(const char *step, CUresult (*task)(struct worker *))
{
    uint64_t began = now_ns();
    start(task);
    return report(step, join(), began);
}

static CUresult end_busy(void)
{
    return atomic_exchange(&is_busy, false) ? join() : CUDA_SUCCESS;
}

static CUresult follow_input(void)
{
    for (char step[32]; scanf("%31s", step) == 1;) {
        CUresult result = strcmp(step, "progress") == 0 ? CUDA_SUCCESS : end_busy();
        if (result == CUDA_SUCCESS && strcmp(step, "cell") == 0) {
            run(step, run_cell);
        } else if (result == CUDA_SUCCESS && strcmp(step, "check") == 0) {
            run(step, check_all);
        } else if (result == CUDA_SUCCESS && strcmp(step, "free") == 0) {
            run(step, free_all);
        } else {
            if (result == CUDA_SUCCESS && strcmp(step, "busy") == 0) {
                is_busy = true;
                start(run_cells);
            }
            report(step, result, now_ns());
        }
    }
    return end_busy();
}

static bool parse(const char *argument)
{
#define SETTING(name)                                                                              \
    {                                                                                              \
        #name "=", &settings.name                                                                  \
    }
    const struct {
        const char *prefix;
        uint64_t *value;
    } all[] = {SETTING(mib),     SETTING(blocks), SETTING(mapped),  SETTING(threads),
               SETTING(devices), SETTING(ns),     SETTING(kernels), SETTING(graph),
               SETTING(churn),   SETTING(think),  SETTING(cells)};
    for (size_t i = 0; i < sizeof all / sizeof *all; i++) {
        if (strncmp(argument, all[i].prefix, strlen(all[i].prefix)) == 0) {
            char *end;
            *all[i].value = strtoull(argument + strlen(all[i].prefix), &end, 10);
            return !*end;
        }
    }
    return false;
}

int main(int count, char **arguments)
{
    bool is_valid = true;
    for (int i = 1; i < count; i++)
        is_valid &= parse(arguments[i]);
    if (!is_valid || settings.threads - 1 >= MAX_THREADS || settings.blocks - 1 >= MAX_BLOCKS ||
        !settings.devices || settings.mib << 20 < settings.threads * settings.blocks * GRANULE) {
        fputs(usage, stderr);
        return 2;
    }
    CUresult result = cuInit(0);
    result = result ? report("load", result, now_ns()) : run("load", load);
    if (result == CUDA_SUCCESS)
        result = settings.cells ? run("cells", run_cells) : follow_input();
    if (result == CUDA_SUCCESS)
        result = run("check", check_all);
    return result != CUDA_SUCCESS || wrong_words;
}
