// Loading cuBLAS, cuBLASLt and cuDNN from this host, in the major version that the client was built
// for.
#include <dlfcn.h>
#include <string.h>

#include "log.h"
#include "serve_math.h"

enum { MAX_MAJORS = 4 };

static const struct description {
    const char *name, *prefix; // the prefix of its file after "lib", and of its functions
    int majors[MAX_MAJORS];    // those that it may be found in, to name them in a message
} descriptions[MATH_LIBRARIES] = {
    [MATH_CUBLAS] = {"cuBLAS", "cublas", {11, 12, 13, 14}},
    [MATH_CUBLAS_LT] = {"cuBLASLt", "cublasLt", {11, 12, 13, 14}},
    [MATH_CUDNN] = {"cuDNN", "cudnn", {7, 8, 9, 10}},
};

static struct {
    void *_Atomic handle;
    int major;
} opened[MATH_LIBRARIES];

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void *open_version(const struct description *library, int major)
{
    char file[64];
    snprintf(file, sizeof file, "lib%s.so.%d", library->prefix, major);
    return dlopen(file, RTLD_LAZY);
}

static void *symbol_of(const struct description *library, void *loaded, const char *suffix)
{
    char name[64];
    snprintf(name, sizeof name, "%s%s", library->prefix, suffix);
    return dlsym(loaded, name);
}

static struct math_version version_of(const struct description *library, void *loaded)
{
    struct math_version version = {0};
    int (*get_property)(int part, int *value) = symbol_of(library, loaded, "GetProperty");
    size_t (*get_runtime)(void) = symbol_of(library, loaded, "GetCudartVersion");
    for (int part = 0, value; get_property && part < 3 && get_property(part, &value) == 0; part++)
        version.parts[part] = (uint64_t)value;
    version.runtime = get_runtime ? get_runtime() : 0;
    return version;
}

void math_print_libraries(FILE *out)
{
    for (const struct description *each = descriptions; each < descriptions + MATH_LIBRARIES;
         each++) {
        for (size_t i = 0; i < MAX_MAJORS; i++) {
            void *loaded = open_version(each, each->majors[i]);
            if (!loaded)
                continue;
            struct math_version version = version_of(each, loaded);
            fprintf(out, "%s %d.%d.%d\n", each->name, each->majors[i], (int)version.parts[1],
                    (int)version.parts[2]);
        }
    }
}

// Call this right after the dlopen that failed.
static void explain_missing(const struct description *library, int major, char *reason, size_t size)
{
    char cause[160];
    snprintf(cause, sizeof cause, "cannot load it (%s)", dlerror());
    for (size_t i = 0; i < MAX_MAJORS; i++)
        if (open_version(library, library->majors[i]))
            snprintf(cause, sizeof cause, "has only version %d", library->majors[i]);
    snprintf(
        reason, size,
        "this application needs %s %d, and the worker %s; install it on the worker's host, and "
        "give its directory to \"prorata worker --library-path\"",
        library->name, major, cause);
}

int serve_open_math_library(int which, int major, struct math_version *version, char *reason,
                            unsigned size)
{
    CHECK_ARGUMENT(which >= 0 && which < MATH_LIBRARIES);
    const struct description *library = &descriptions[which];
    SCOPED_MUTEX(&mutex);
    if (!opened[which].handle) {
        opened[which].major = major;
        opened[which].handle = open_version(library, major);
    }
    if (!opened[which].handle) {
        explain_missing(library, major, reason, size);
    } else if (opened[which].major != major) {
        snprintf(reason, size,
                 "this application uses both %s %d and %d, and a remote GPU serves it "
                 "only one",
                 library->name, opened[which].major, major);
    } else {
        *version = version_of(library, opened[which].handle);
        return CUDA_SUCCESS;
    }
    if (size)
        LOG_ONCE("a client failed: %s", reason);
    return CUDA_ERROR_NOT_SUPPORTED;
}

// The prefix of cuBLASLt starts with that of cuBLAS, so the search goes backwards.
void *math_function(void *_Atomic *cache, const char *name)
{
    for (int which = MATH_LIBRARIES - 1; !*cache && which >= 0; which--) {
        const char *prefix = descriptions[which].prefix;
        if (strncmp(name, prefix, strlen(prefix)) != 0)
            continue;
        *cache = opened[which].handle ? dlsym(opened[which].handle, name) : NULL;
        break;
    }
    return *cache;
}
