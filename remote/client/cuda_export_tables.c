// NVIDIA's own runtime starts by asking for the driver's undocumented tables, which this library
// does not have. The caller's file says which library or executable contains that runtime.
#include <dlfcn.h>

#include "cuda.h"

enum { MAX_CALLERS = 32 };

static const struct {
    const char *prefix, *name;
} known_libraries[] = {
    {"libcufft", "cuFFT"},       {"libcusparse", "cuSPARSE"},
    {"libcusolver", "cuSOLVER"}, {"libnccl", "NCCL"},
    {"libcurand", "cuRAND"},     {"libcudss", "cuDSS"},
    {"libnvinfer", "TensorRT"},  {"libcupti", "CUPTI, which profilers use,"},
};

// These are the libraries that prorata's own should have replaced.
static const char *const replaced_libraries[] = {"libcudart", "libcublas", "libcudnn"};

// The compilers ask for a table too, and work without it.
static const char *const compilers[] = {"libnvrtc", "libnvJitLink"};

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static void explain(once_state *logged, const char *path)
{
    const char *file = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    for (size_t i = 0; i < sizeof compilers / sizeof *compilers; i++)
        if (starts_with(file, compilers[i]))
            return;
    for (size_t i = 0; i < sizeof known_libraries / sizeof *known_libraries; i++) {
        if (starts_with(file, known_libraries[i].prefix)) {
            log_once(logged,
                     "%s is not supported on a remote GPU; do that work on the CPU, or on "
                     "a host that has a GPU",
                     known_libraries[i].name);
            return;
        }
    }
    for (size_t i = 0; i < sizeof replaced_libraries / sizeof *replaced_libraries; i++) {
        if (starts_with(file, replaced_libraries[i])) {
            log_once(
                logged,
                "NVIDIA's %s cannot run on a remote GPU, and prorata's was not used in "
                "its place: the application opens it by its path, was built for CUDA 11, or has "
                "lost LD_PRELOAD",
                file);
            return;
        }
    }
    log_once(logged,
             "%s has NVIDIA's CUDA runtime linked in statically, and cannot run on a remote "
             "GPU; build it with \"nvcc -cudart shared\", or run it on a host that has a GPU",
             file);
}

// Each file gets its own line, once.
static once_state *state_for(const void *file)
{
    static const void *_Atomic files[MAX_CALLERS];
    static once_state states[MAX_CALLERS];
    size_t i = 0;
    for (; i < MAX_CALLERS - 1; i++) {
        const void *found = NULL;
        if (atomic_compare_exchange_strong(&files[i], &found, file) || found == file)
            break;
    }
    return &states[i];
}

CUresult cuGetExportTable(const void **table, const CUuuid *id)
{
    (void)id;
    if (table)
        *table = NULL;
    Dl_info caller;
    if (!dladdr(__builtin_return_address(0), &caller))
        caller = (Dl_info){.dli_fname = "this application", .dli_fbase = (void *)known_libraries};
    explain(state_for(caller.dli_fbase), caller.dli_fname);
    return CUDA_ERROR_NOT_SUPPORTED;
}
