// Exercises launches, module and library loading, and graphs.
#include <elf.h>

#include "exercise.h"

enum { JIT_INPUT_CUBIN = 0, JIT_INPUT_FATBINARY = 2 };

static void run_total(CUfunction total)
{
    struct terms terms = random_terms(new_memory(sizeof(uint32_t)));
    OK(launch_one(total, NULL, LISTED(terms)));
    EXPECT(word_at(terms.out), sum_of(terms));
    OK(cuMemFree_v2(terms.out));
}

static void run_module(CUmodule module)
{
    CUfunction total;
    OK(cuModuleGetFunction(&total, module, "total"));
    run_total(total);
    OK(cuModuleUnload(module));
}

static void run_library(CUlibrary library)
{
    CUkernel kernel;
    CUfunction function;
    OK(cuLibraryGetKernel(&kernel, library, "total"));
    run_total((CUfunction)kernel);
    OK(cuKernelGetFunction(&function, kernel));
    run_total(function);
    OK(cuLibraryUnload(library));
}

static void run_link(CUlinkState link)
{
    void *image;
    size_t bytes;
    CUmodule module;
    OK(cuLinkComplete(link, &image, &bytes));
    OK(cuModuleLoadData(&module, image));
    OK(cuLinkDestroy(link));
    run_module(module);
}

void exercise_launches(void)
{
    enum { FORMS = 4, LAUNCHES = 4000 };
    static uint32_t wanted[LAUNCHES];
    static uint32_t got[LAUNCHES];
    CUfunction total = load_kernel("total");
    CUdeviceptr sums = new_memory(sizeof got);
    CUstream stream = new_stream();
    CUevent start;
    CUevent end;
    OK(cuEventCreate(&start, 0) || cuEventCreate(&end, 0) || cuEventRecord(start, stream));
    for (size_t i = 0; i < LAUNCHES; i++) {
        struct terms terms = random_terms(sums + i * sizeof *got);
        wanted[i] = sum_of(terms);
        void *extra[] = {(void *)CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT, &terms,
                         (void *)CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT, &(size_t){sizeof terms}, NULL};
        CUlaunchAttribute priority = {.id = CU_LAUNCH_ATTRIBUTE_PRIORITY};
        if (i % FORMS == 0)
            OK(launch_one(total, stream, LISTED(terms)));
        else if (i % FORMS == 1)
            OK(cuLaunchKernel(total, 1, 1, 1, 1, 1, 1, 0, stream, NULL, extra));
        else if (i % FORMS == 2) {
            OK(cuLaunchKernelEx(&(CUlaunchConfig){1, 1, 1, 1, 1, 1, 0, stream, &priority, 1}, total,
                                LISTED(terms), NULL));
        } else {
            OK(cuLaunchCooperativeKernel(total, 1, 1, 1, 1, 1, 1, 0, stream, LISTED(terms)));
        }
    }
    float milliseconds;
    OK(launch_one(load_kernel("spin"), stream, (void *[]){&(uint64_t){5000000}}));
    OK(cuEventRecord(end, stream) || cuStreamWaitEvent(NULL, end, 0));
    OK(cuMemcpyDtoH_v2(got, sums, sizeof got));
    SAME_BYTES(got, wanted, sizeof got);
    OK(cuEventElapsedTime(&milliseconds, start, end));
    EXPECT(milliseconds > 4, true);
    OK(cuEventDestroy_v2(start) || cuEventDestroy_v2(end));
    OK(cuStreamDestroy_v2(stream) || cuMemFree_v2(sums));
}

void exercise_loading(void)
{
    CUmodule module;
    CUlibrary library;
    CUlinkState link;
    char log[256] = "";
    int options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {log, (void *)sizeof log};
    OK(cuModuleLoadDataEx(&module, kernels_ptx, 2, options, values));
    run_module(module);
    OK(cuLibraryLoadData(&library, kernels_ptx, NULL, NULL, 0, NULL, NULL, 0));
    run_library(library);
    values[1] = (void *)sizeof log;
    OK(cuLinkCreate_v2(2, options, values, &link));
    OK(cuLinkAddData_v2(link, CU_JIT_INPUT_PTX, (void *)kernels_ptx, sizeof kernels_ptx, "kernels",
                        0, NULL, NULL));
    run_link(link);
    EXPECT(cuModuleLoad(&module, "/no/such/module"), CUDA_ERROR_FILE_NOT_FOUND);
}

void exercise_file(const char *path)
{
    static _Alignas(16) char image[1 << 20];
    CUmodule module;
    CUlibrary library;
    CUlinkState link;
    FILE *file = fopen(path, "rb");
    EXPECT(file && fread(image, 1, sizeof image - 1, file) && fclose(file) == 0, true);
    OK(cuModuleLoad(&module, path));
    run_module(module);
    OK(cuModuleLoadData(&module, image));
    run_module(module);
    OK(cuLibraryLoadFromFile(&library, path, NULL, NULL, 0, NULL, NULL, 0));
    run_library(library);
    int type = JIT_INPUT_FATBINARY;
    if (strstr(path, ".ptx"))
        type = CU_JIT_INPUT_PTX;
    else if (memcmp(image, ELFMAG, SELFMAG) == 0)
        type = JIT_INPUT_CUBIN;
    if (type == JIT_INPUT_FATBINARY) { // as nvcc wraps it
        struct {
            uint32_t magic, version;
            void *fatbin, *unused;
        } wrapper = {0x466243b1, 1, image, NULL};
        OK(cuLibraryLoadData(&library, &wrapper, NULL, NULL, 0, NULL, NULL, 0));
        run_library(library);
    }
    OK(cuLinkCreate_v2(0, NULL, NULL, &link));
    OK(cuLinkAddFile_v2(link, type, path, 0, NULL, NULL));
    run_link(link);
}

// A graph reads pinned memory as it is at each launch, and not as it was at the capture.
void exercise_graphs(void)
{
    enum { WORDS = 1000, BYTES = WORDS * sizeof(uint32_t) };
    uint32_t *in = new_pinned(BYTES);
    uint32_t *out = new_pinned(BYTES);
    CUfunction total = load_kernel("total");
    CUstream stream = new_stream();
    CUstream forked = new_stream();
    CUevent event;
    CUgraph graph;
    CUgraphExec exec;
    CUdeviceptr scratch;
    size_t nodes;
    OK(cuEventCreate(&event, 0));

    OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuMemAllocAsync(&scratch, BYTES, stream));
    struct terms terms = random_terms(scratch);
    OK(cuEventRecord(event, stream) || cuStreamWaitEvent(forked, event, 0));
    OK(cuMemcpyHtoDAsync_v2(scratch, in, BYTES, forked));
    OK(cuEventRecord(event, forked) || cuStreamWaitEvent(stream, event, 0));
    OK(launch_one(total, stream, LISTED(terms)));
    OK(cuMemcpyDtoHAsync_v2(out, scratch, BYTES, stream));
    OK(cuMemFreeAsync(scratch, stream));
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphGetNodes(graph, NULL, &nodes));
    EXPECT(nodes, 5);
    OK(cuGraphInstantiateWithFlags(&exec, graph, 0) || cuGraphDestroy(graph));

    for (int round = 0; round < 3; round++) {
        scramble(in, BYTES);
        OK(cuGraphLaunch(exec, stream) || cuStreamSynchronize(stream));
        EXPECT(out[0], sum_of(terms));
        SAME_BYTES(out + 1, in + 1, BYTES - sizeof *in);
    }
    OK(cuGraphExecDestroy(exec) || cuEventDestroy_v2(event));
    OK(cuStreamDestroy_v2(stream) || cuStreamDestroy_v2(forked));
    OK(cuMemFreeHost(in) || cuMemFreeHost(out));
}
