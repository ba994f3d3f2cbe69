// Modules, libraries and the linker. A code image is sent to the worker whole. A path names a file
// on the client, which is read here.
#include <fcntl.h>
#include <limits.h>
#include <string.h>

#include "cuda.h"
#include "image.h"

// The JIT options as the application gave them. Outputs are written back through `values`.
struct jit {
    struct jit_options sent;
    void **values;
};

static int prepare_jit(struct jit *jit, unsigned count, const int *options, void **values)
{
    CHECK_ARGUMENT(count <= MAX_JIT_OPTIONS && (!count || (options && values)));
    *jit = (struct jit){{.count = count}, values};
    for (unsigned i = 0; i < count; i++) {
        if (!is_portable_jit_option(options[i]))
            return UNSUPPORTED("a compiler option that lists symbols");
        jit->sent.options[i] = options[i];
        jit->sent.values[i] = is_jit_log(options[i]) ? 0 : (uintptr_t)values[i];
    }
    return CUDA_SUCCESS;
}

// A log's capacity is the value of the option whose number follows that of its buffer.
static void write_log(const struct jit *jit, size_t buffer, const char *text)
{
    for (size_t i = 0; jit->values[buffer] && i < jit->sent.count; i++) {
        size_t capacity = (unsigned)jit->sent.values[i];
        if (jit->sent.options[i] == jit->sent.options[buffer] + 1 && capacity) {
            size_t length = strnlen(text, min_u64(capacity, MAX_JIT_LOG) - 1);
            *(char *)mempcpy(jit->values[buffer], text, length) = '\0';
            jit->values[i] = (void *)length;
        }
    }
}

// Copies the JIT logs and outputs to the application's options, and returns `result`.
static int apply_report(const struct jit *jit, const struct jit_report *report, int result)
{
    for (size_t i = 0; i < jit->sent.count; i++) {
        int option = jit->sent.options[i];
        if (is_jit_log(option))
            write_log(jit, i, option == CU_JIT_INFO_LOG_BUFFER ? report->info : report->errors);
        else if (!result && (option == CU_JIT_THREADS_PER_BLOCK || option == CU_JIT_WALL_TIME))
            jit->values[i] = (void *)report->values[i];
    }
    return result;
}

static int read_file(const char *path, char **data, struct bulk *source)
{
    CHECK_ARGUMENT(path);
    SCOPED_FD fd = open(path, O_RDONLY | O_CLOEXEC);
    // The empty read fails on a directory.
    CHECK_OR_FAIL(fd >= 0 && read(fd, "", 0) >= 0, FILE_NOT_FOUND);
    off_t size = lseek(fd, 0, SEEK_END);
    CHECK_OR_FAIL(size >= 0, FILE_NOT_FOUND);
    *data = malloc((size_t)size + 1);
    CHECK_OR_FAIL(*data, OUT_OF_MEMORY);
    for (off_t done = 0; done < size;) {
        ssize_t bytes = pread(fd, *data + done, (size_t)(size - done), done);
        CHECK_OR_FAIL(bytes > 0, FILE_NOT_FOUND);
        done += bytes;
    }
    *source = flat_bulk(*data, (size_t)size);
    return CUDA_SUCCESS;
}

static int image_as_bulk(const void *image, struct bulk *source)
{
    CHECK_ARGUMENT(image);
    image = image_unwrapped(image);
    CHECK_ARGUMENT(image);
    *source = flat_bulk(image, image_extent(image, SSIZE_MAX));
    CHECK_OR_FAIL(volume(source->rows.shape), INVALID_IMAGE);
    return CUDA_SUCCESS;
}

typedef __typeof__(ask_load_module) loader;

// Takes either an image or a path.
static int load(loader *ask, void *loaded, const void *image, const char *path, unsigned count,
                const int *options, void **values)
{
    struct jit jit;
    struct bulk source;
    SCOPED_FREE char *data = NULL;
    SCOPED_FREE struct jit_report *report = calloc(1, sizeof *report);
    CHECK_OR_FAIL(report, OUT_OF_MEMORY);
    TRY(prepare_jit(&jit, count, options, values));
    TRY(path ? read_file(path, &data, &source) : image_as_bulk(image, &source));
    return apply_report(&jit, report, ask(loaded, &source, &jit.sent, report));
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, int *options,
                            void **values)
{
    return load(ask_load_module, module, image, NULL, count, options, values);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    return cuModuleLoadDataEx(module, image, 0, NULL, NULL);
}

EXPORT_ALIAS(cuModuleLoadFatBinary, cuModuleLoadData);

CUresult cuModuleLoad(CUmodule *module, const char *path)
{
    return load(ask_load_module, module, NULL, path, 0, NULL, NULL);
}

// The worker's driver always gets a copy, so a promise to keep the image changes nothing.
static int check_library_options(const int *options, void **values, unsigned count)
{
    CHECK_ARGUMENT(!count || (options && values));
    for (unsigned i = 0; i < count; i++)
        if (options[i] != CU_LIBRARY_BINARY_IS_PRESERVED)
            return UNSUPPORTED("cuLibraryLoadData with a table of host functions");
    return CUDA_SUCCESS;
}

// A framework loads the same large images in every process, so the worker may have this one.
static int load_through_cache(CUlibrary *loaded, struct bulk *source)
{
    struct digest digest =
        digest_of((const void *)source->rows.place.address, volume(source->rows.shape));
    int result = ask_load_cached_library((void **)loaded, &digest);
    return result == CUDA_ERROR_FILE_NOT_FOUND ? ask_load_and_cache_library((void **)loaded, source)
                                               : result;
}

CUresult cuLibraryLoadData(CUlibrary *loaded, const void *image, int *jit_options,
                           void **jit_values, unsigned jit_count, int *options, void **values,
                           unsigned count)
{
    enum { MIN_CACHED_BYTES = 64 << 10 }; // a smaller image costs less than the round trip
    struct bulk source;
    TRY(check_library_options(options, values, count));
    TRY(image_as_bulk(image, &source));
    if (!jit_count && volume(source.rows.shape) >= MIN_CACHED_BYTES &&
        worker_has(CALL_load_cached_library))
        return load_through_cache(loaded, &source);
    return load(ask_load_library, loaded, image, NULL, jit_count, jit_options, jit_values);
}

CUresult cuLibraryLoadFromFile(CUlibrary *loaded, const char *path, int *jit_options,
                               void **jit_values, unsigned jit_count, int *options, void **values,
                               unsigned count)
{
    TRY(check_library_options(options, values, count));
    return load(ask_load_library, loaded, NULL, path, jit_count, jit_options, jit_values);
}

// The application's CUlinkState points to one of these.
struct CUlinkState_st {
    handle id;
    struct jit jit;
    struct jit_report of_link, of_call;
    void *image;
};

CUresult cuLinkCreate_v2(unsigned count, int *options, void **values, CUlinkState *made)
{
    CHECK_ARGUMENT(made);
    SCOPED_FREE CUlinkState link = calloc(1, sizeof *link);
    CHECK_OR_FAIL(link, OUT_OF_MEMORY);
    TRY(prepare_jit(&link->jit, count, options, values));
    TRY(ask_link_create(&link->id, &link->jit.sent));
    *made = link;
    link = NULL;
    return CUDA_SUCCESS;
}

static int add_to_link(CUlinkState link, int type, struct bulk *source, const char *name,
                       unsigned count, const int *options, void **values)
{
    struct jit jit;
    CHECK_OR_FAIL(link, INVALID_HANDLE);
    TRY(prepare_jit(&jit, count, options, values));
    int result = ask_link_add(link->id, type, source, name ? name : "", &jit.sent, &link->of_call,
                              &link->of_link);
    apply_report(&jit, &link->of_call, result);
    return apply_report(&link->jit, &link->of_link, result);
}

CUresult cuLinkAddData_v2(CUlinkState link, int type, void *data, size_t bytes, const char *name,
                          unsigned count, int *options, void **values)
{
    struct bulk source = flat_bulk(data, bytes);
    CHECK_ARGUMENT(data);
    if (image_is(data, bytes, WRAPPER_MAGIC))
        TRY(image_as_bulk(data, &source));
    return add_to_link(link, type, &source, name, count, options, values);
}

CUresult cuLinkAddFile_v2(CUlinkState link, int type, const char *path, unsigned count,
                          int *options, void **values)
{
    struct bulk source;
    SCOPED_FREE char *data = NULL;
    TRY(read_file(path, &data, &source));
    return add_to_link(link, type, &source, path, count, options, values);
}

CUresult cuLinkComplete(CUlinkState link, void **image, size_t *size)
{
    uint64_t bytes;
    CHECK_OR_FAIL(link, INVALID_HANDLE);
    CHECK_ARGUMENT(image);
    TRY(apply_report(&link->jit, &link->of_link,
                     ask_link_complete(link->id, &bytes, &link->of_link)));
    free(link->image);
    link->image = malloc(bytes);
    CHECK_OR_FAIL(link->image, OUT_OF_MEMORY);
    struct bulk sink = flat_bulk(link->image, bytes);
    TRY(ask_link_image(link->id, &sink));
    *image = link->image;
    if (size)
        *size = bytes;
    return CUDA_SUCCESS;
}

CUresult cuLinkDestroy(CUlinkState link)
{
    CHECK_OR_FAIL(link, INVALID_HANDLE);
    int result = ask_cuLinkDestroy((void *)link->id);
    free(link->image);
    free(link);
    return result;
}

EXPORT_ALIAS(cuLinkCreate, cuLinkCreate_v2);
EXPORT_ALIAS(cuLinkAddData, cuLinkAddData_v2);
EXPORT_ALIAS(cuLinkAddFile, cuLinkAddFile_v2);
