// Measures the memory that the driver uses outside allocation calls.
#include <unistd.h>

#include "abi/cuda_volumes.h"
#include "experiment.h"

enum { GRAPHS = 8, GRAPH_KERNELS = 1000 };

// Under a grant, `free` is the stub's account and `listed` is still the driver's.
static void report_memory(const char *after)
{
    size_t stack;
    MUST(cuCtxGetLimit(&stack, CU_LIMIT_STACK_SIZE));
    size_t free = free_memory();
    REPORT("memory after=%s free=%zu listed=%lld stack_limit=%zu", after, free,
           listed_memory(getpid()), stack);
}

// The driver takes memory in pages of 2 MiB, so one graph alone may show nothing.
void graph_memory(char **arguments)
{
    (void)arguments;
    open_context();
    CUstream stream = new_stream();
    spin(0, stream);
    MUST(cuStreamSynchronize(stream));
    CUgraph graph;
    MUST(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    for (int i = 0; i < GRAPH_KERNELS; i++)
        spin(0, stream);
    MUST(cuStreamEndCapture(stream, &graph));
    report_memory("capture");

    CUgraphExec execs[GRAPHS];
    for (int i = 0; i < GRAPHS; i++) {
        MUST(cuGraphInstantiateWithFlags(&execs[i], graph, 0));
        report_memory("instantiate");
    }
    for (int i = 0; i < GRAPHS; i++)
        MUST(cuGraphLaunch(execs[i], stream));
    MUST(cuStreamSynchronize(stream));
    report_memory("launch");
    for (int i = 0; i < GRAPHS; i++)
        MUST(cuGraphExecDestroy(execs[i]));
    MUST(cuCtxSynchronize());
    report_memory("destroy");
}

// The two offsets are parameters, so that the compiler cannot do without the array.
static const char frame_ptx[] =
    ".version 6.0\n.target sm_60\n.address_size 64\n"
    ".visible .entry frame(.param .u64 out, .param .u64 write_at, .param .u64 read_at) {\n"
    "  .local .align 4 .b8 array[8192];\n"
    "  .reg .u32 value; .reg .u64 base, at;\n"
    "  mov.u64 base, array; mov.u32 value, %clock;\n"
    "  ld.param.u64 at, [write_at]; add.u64 at, at, base; st.local.u32 [at], value;\n"
    "  ld.param.u64 at, [read_at]; add.u64 at, at, base; ld.local.u32 value, [at];\n"
    "  ld.param.u64 at, [out]; cvta.to.global.u64 at, at; st.global.u32 [at], value;\n"
    "  ret;\n}\n";

void stack_memory(char **arguments)
{
    (void)arguments;
    CUdeviceptr out;
    CUmodule module;
    CUfunction kernel;
    uint64_t offset = 8188;
    open_context();
    MUST(cuMemAlloc_v2(&out, sizeof(uint32_t)));
    report_memory("start");
    MUST(cuModuleLoadData(&module, frame_ptx));
    report_memory("load");
    MUST(cuModuleGetFunction(&kernel, module, "frame"));
    report_memory("lookup");
    MUST(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&out, &offset, &offset},
                        NULL));
    MUST(cuCtxSynchronize());
    report_memory("launch");
}

static int attribute(CUdevice_attribute which)
{
    int value;
    MUST(cuDeviceGetAttribute(&value, which, 0));
    return value;
}

// Asking for more managed memory than is free can hang a GPU, so whether the driver would allow it
// is read from the attribute that documents it.
void managed_memory(char **arguments)
{
    size_t bytes = number(arguments[0]);
    open_context();
    REPORT("attributes oversubscription=%d pageable_access=%d",
           attribute((CUdevice_attribute)CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS),
           attribute((CUdevice_attribute)CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS));
    if (bytes > free_memory() / 2)
        unsupported("%zu bytes of managed memory are more than half of what is free", bytes);
    CUdeviceptr managed;
    report_memory("start");
    MUST(cuMemAllocManaged(&managed, bytes, CU_MEM_ATTACH_GLOBAL));
    report_memory("allocate");
    MUST(cuMemsetD8_v2(managed, 1, bytes));
    MUST(cuCtxSynchronize());
    report_memory("fill");
    MUST(cuMemFree_v2(managed));
    report_memory("free");
}
