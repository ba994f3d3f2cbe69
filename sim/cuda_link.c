// The JIT linker, whose output is its inputs concatenated.
#include <stdlib.h>
#include <string.h>

#include "abi/cuda_code.h"
#include "cuda_modules.h"

struct CUlinkState_st {
    struct object object;
    char *image;
    size_t bytes;
};

static void drop_link(void *link)
{
    free(((CUlinkState)link)->image);
}

CUresult cuLinkCreate_v2(unsigned count, int *options, void **values, CUlinkState *created)
{
    ENTER();
    CUcontext context;
    TRY(current_context(&context));
    CHECK_ARGUMENT(created && (!count || (options && values)));
    NEW_OBJECT(CUlinkState, link, KIND_LINK, context, drop_link);
    *created = link;
    return CUDA_SUCCESS;
}

CUresult cuLinkAddData_v2(CUlinkState link, int type, void *data, size_t bytes, const char *name,
                          unsigned count, int *options, void **values)
{
    (void)name;
    ENTER();
    CHECK_OR_FAIL(object_is(link, KIND_LINK), INVALID_HANDLE);
    CHECK_ARGUMENT(type >= 0 && data && bytes && bytes < INT32_MAX &&
                   (!count || (options && values)));
    if (type == CU_JIT_INPUT_PTX) // its terminator would hide the next input
        bytes = strnlen(data, bytes);
    char *grown = realloc(link->image, link->bytes + bytes + 1);
    CHECK_OR_FAIL(grown, OUT_OF_MEMORY);
    memcpy(grown + link->bytes, data, bytes);
    link->image = grown;
    link->bytes += bytes;
    grown[link->bytes] = '\0';
    return CUDA_SUCCESS;
}

CUresult cuLinkAddFile_v2(CUlinkState link, int type, const char *path, unsigned count,
                          int *options, void **values)
{
    char *image;
    size_t bytes;
    TRY(check_initialized());
    TRY(read_image(path, &image, &bytes));
    CUresult result = cuLinkAddData_v2(link, type, image, bytes, path, count, options, values);
    free(image);
    return result;
}

CUresult cuLinkComplete(CUlinkState link, void **image, size_t *bytes)
{
    ENTER();
    CHECK_OR_FAIL(object_is(link, KIND_LINK), INVALID_HANDLE);
    CHECK_ARGUMENT(image && link->image);
    *image = link->image;
    if (bytes)
        *bytes = link->bytes + 1;
    return CUDA_SUCCESS;
}

CUresult cuLinkDestroy(CUlinkState link)
{
    ENTER();
    CHECK_OR_FAIL(object_is(link, KIND_LINK), INVALID_HANDLE);
    object_delete(link);
    return CUDA_SUCCESS;
}

DEFINE_ALIAS(cuLinkCreate, cuLinkCreate_v2,
             (unsigned count, int *options, void **values, CUlinkState *link),
             (count, options, values, link))
DEFINE_ALIAS(cuLinkAddData, cuLinkAddData_v2,
             (CUlinkState link, int type, void *data, size_t bytes, const char *name,
              unsigned count, int *options, void **values),
             (link, type, data, bytes, name, count, options, values))
DEFINE_ALIAS(cuLinkAddFile, cuLinkAddFile_v2,
             (CUlinkState link, int type, const char *path, unsigned count, int *options,
              void **values),
             (link, type, path, count, options, values))
