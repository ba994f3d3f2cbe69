// Loading code images, JIT options, and the linker.
#include <string.h>

#include "image.h"
#include "session.h"

// Options as the driver takes them. It writes to the values, and to the logs that some point to.
struct jit {
    unsigned count;
    int options[MAX_JIT_OPTIONS];
    void *values[MAX_JIT_OPTIONS];
    char info[MAX_JIT_LOG], errors[MAX_JIT_LOG];
};

static int prepare_jit(struct jit *jit, const struct jit_options *wanted)
{
    CHECK_ARGUMENT(wanted->count <= MAX_JIT_OPTIONS);
    for (jit->count = 0; jit->count < wanted->count; jit->count++) {
        int option = wanted->options[jit->count];
        jit->options[jit->count] = option;
        uint64_t value = wanted->values[jit->count];
        CHECK_OR_FAIL(is_portable_jit_option(option), NOT_SUPPORTED);
        if (is_jit_log(option))
            value = (uintptr_t)(option == CU_JIT_INFO_LOG_BUFFER ? jit->info : jit->errors);
        else if (is_jit_log(option - 1)) // its size
            value = min_u64((unsigned)value, MAX_JIT_LOG);
        jit->values[jit->count] = (void *)value;
    }
    return CUDA_SUCCESS;
}

// Copies the JIT logs and outputs into a report, and returns `result`.
static int fill_report(const struct jit *jit, struct jit_report *report, int result)
{
    for (unsigned i = 0; i < jit->count; i++)
        report->values[i] = is_jit_log(jit->options[i]) ? 0 : (uintptr_t)jit->values[i];
    memcpy(report->info, jit->info, MAX_JIT_LOG);
    memcpy(report->errors, jit->errors, MAX_JIT_LOG);
    return result;
}

// The driver trusts an image's own size fields, so they are validated first. The extra byte
// terminates PTX.
static int receive_image(struct bulk *source, char **image)
{
    size_t bytes = source->left;
    *image = refcounted_new(sat_add(bytes, 1));
    CHECK_OR_FAIL(*image, OUT_OF_MEMORY);
    TRY(bulk_read(source, *image, bytes));
    CHECK_OR_FAIL(image_extent(*image, bytes + 1), INVALID_IMAGE);
    return CUDA_SUCCESS;
}

int serve_load_module(void **module, struct bulk *source, const struct jit_options *options,
                      struct jit_report *report)
{
    struct jit jit = {0};
    SCOPED_REF char *image = NULL;
    TRY(prepare_jit(&jit, options));
    int result = receive_image(source, &image);
    if (!result)
        result = DRIVER_CALL(cuModuleLoadDataEx, (CUmodule *)module, image, jit.count, jit.options,
                             jit.values);
    return fill_report(&jit, report, result);
}

int serve_load_library(void **library, struct bulk *source, const struct jit_options *options,
                       struct jit_report *report)
{
    SCOPED_REF char *image = NULL;
    struct jit jit = {0};
    TRY(prepare_jit(&jit, options));
    // A library may be compiled at its first use, when these buffers are gone.
    for (unsigned i = 0; i < jit.count; i++)
        if (is_jit_log(jit.options[i]) || is_jit_log(jit.options[i] - 1))
            jit.values[i] = NULL;
    int result = receive_image(source, &image);
    if (!result)
        result = DRIVER_CALL(cuLibraryLoadData, (CUlibrary *)library, image, jit.options,
                             jit.values, jit.count, NULL, NULL, 0);
    return fill_report(&jit, report, result);
}

static int load_plain_library(void **library, const char *image)
{
    return DRIVER_CALL(cuLibraryLoadData, (CUlibrary *)library, image, NULL, NULL, 0, NULL, NULL,
                       0);
}

int serve_load_cached_library(void **library, const struct digest *digest)
{
    SCOPED_REF char *image = image_cache_find(digest);
    CHECK_OR_FAIL(image, FILE_NOT_FOUND);
    return load_plain_library(library, image);
}

// The digest is computed here, so that no client can choose what another one loads.
int serve_load_and_cache_library(void **library, struct bulk *source)
{
    SCOPED_REF char *image = NULL;
    size_t bytes = source->left;
    TRY(receive_image(source, &image));
    TRY(load_plain_library(library, image));
    image_cache_add(image, bytes);
    return CUDA_SUCCESS;
}

// The driver keeps writing to a link's options until the link is destroyed.
struct link {
    struct jit jit;
    const char *image; // owned by the driver
    size_t bytes;
};

int serve_link_create(handle *id, const struct jit_options *options)
{
    CUlinkState state;
    SCOPED_REF struct link *link = refcounted_new(sizeof *link);
    CHECK_OR_FAIL(link, OUT_OF_MEMORY);
    TRY(prepare_jit(&link->jit, options));
    TRY(DRIVER_CALL(cuLinkCreate_v2, link->jit.count, link->jit.options, link->jit.values, &state));
    *id = handle_new(KIND_LINK, state, link);
    if (*id)
        return CUDA_SUCCESS;
    DRIVER_CALL(cuLinkDestroy, state);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

int serve_link_add(handle id, int type, struct bulk *source, const char *name,
                   const struct jit_options *options, struct jit_report *of_call,
                   struct jit_report *of_link)
{
    SCOPED_OBJECT(state, id, KIND_LINK);
    struct link *link = state.data;
    struct jit jit = {0};
    SCOPED_REF char *image = NULL;
    size_t bytes = source->left;
    int result = prepare_jit(&jit, options);
    if (!result)
        result = receive_image(source, &image);
    if (!result) {
        link->bytes = 0;
        result = DRIVER_CALL(cuLinkAddData_v2, state.driver_handle, type, image, bytes,
                             *name ? name : NULL, jit.count, jit.options, jit.values);
    }
    fill_report(&jit, of_call, result);
    return fill_report(&link->jit, of_link, result);
}

int serve_link_complete(handle id, uint64_t *bytes, struct jit_report *report)
{
    SCOPED_OBJECT(state, id, KIND_LINK);
    struct link *link = state.data;
    int result =
        DRIVER_CALL(cuLinkComplete, state.driver_handle, (void **)&link->image, &link->bytes);
    if (result)
        link->bytes = 0;
    *bytes = link->bytes;
    return fill_report(&link->jit, report, result);
}

int serve_link_image(handle id, struct bulk *sink)
{
    SCOPED_OBJECT(state, id, KIND_LINK);
    const struct link *link = state.data;
    for (size_t done = 0; done < link->bytes; done += MAX_CHUNK)
        TRY(bulk_write(sink, link->image + done, min_u64(link->bytes - done, MAX_CHUNK)));
    return CUDA_SUCCESS;
}
