// The handles of cuBLAS, cuBLASLt and cuDNN. The client sends a handle's whole state with each
// call, and whatever has changed is applied under the handle's lock. So the pointer mode by which a
// call's scalars were verified is the one by which the library reads them.
#include "serve_math.h"

struct guarded_handle {
    pthread_mutex_t mutex;
    struct math_state applied;
    bool destroyed;
};

static int destroy(enum handle_kind kind, void *library_handle)
{
    switch (kind) {
    case KIND_BLAS:
        return MATH_CALL(cublasDestroy_v2, library_handle);
    case KIND_BLAS_LT:
        return MATH_CALL(cublasLtDestroy, library_handle);
    default:
        return MATH_CALL(cudnnDestroy, library_handle);
    }
}

static int adopt(enum handle_kind kind, void *library_handle, handle *id)
{
    SCOPED_REF struct guarded_handle *guarded = refcounted_new(sizeof *guarded);
    if (guarded) {
        guarded->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
        *id = handle_new(kind, library_handle, guarded);
    }
    if (*id)
        return CUDA_SUCCESS;
    destroy(kind, library_handle);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

int serve_blas_create(handle *id)
{
    void *created;
    TRY(MATH_CALL(cublasCreate_v2, &created));
    return adopt(KIND_BLAS, created, id);
}

int serve_lt_create(handle *id)
{
    void *created;
    TRY(MATH_CALL(cublasLtCreate, &created));
    return adopt(KIND_BLAS_LT, created, id);
}

int serve_dnn_create(handle *id)
{
    void *created;
    TRY(MATH_CALL(cudnnCreate, &created));
    return adopt(KIND_DNN, created, id);
}

static int destroy_by_id(enum handle_kind kind, handle id)
{
    __attribute__((cleanup(math_release))) struct math_use use = {0};
    TRY(math_acquire(kind, &(struct math_state){.id = id}, false, &use));
    ((struct guarded_handle *)use.object.data)->destroyed = true;
    handle_destroy(id);
    return destroy(use.object.kind, use.object.driver_handle);
}

int serve_blas_destroy(handle id)
{
    return destroy_by_id(KIND_BLAS, id);
}

int serve_lt_destroy(handle id)
{
    return destroy_by_id(KIND_BLAS_LT, id);
}

int serve_dnn_destroy(handle id)
{
    return destroy_by_id(KIND_DNN, id);
}

// Setting the stream is also the only way back to the default workspace.
static int apply_to_blas(void *blas, struct math_state *applied, const struct math_state *wanted,
                         CUstream stream)
{
    if (wanted->stream != applied->stream || (applied->has_workspace && !wanted->has_workspace)) {
        TRY(MATH_CALL(cublasSetStream_v2, blas, stream));
        applied->stream = wanted->stream;
        applied->has_workspace = false;
    }
    if (wanted->has_workspace &&
        (!applied->has_workspace || wanted->workspace != applied->workspace ||
         wanted->workspace_bytes != applied->workspace_bytes)) {
        TRY(check_device_address(wanted->workspace));
        TRY(MATH_CALL(cublasSetWorkspace_v2, blas, (void *)wanted->workspace,
                      wanted->workspace_bytes));
        applied->workspace = wanted->workspace;
        applied->workspace_bytes = wanted->workspace_bytes;
        applied->has_workspace = true;
    }
    if (wanted->math_mode != applied->math_mode)
        TRY(MATH_CALL(cublasSetMathMode, blas, wanted->math_mode));
    applied->math_mode = wanted->math_mode;
    CHECK_ARGUMENT(wanted->pointer_mode <= CUBLAS_POINTER_MODE_DEVICE);
    if (wanted->pointer_mode != applied->pointer_mode)
        TRY(MATH_CALL(cublasSetPointerMode_v2, blas, wanted->pointer_mode));
    applied->pointer_mode = wanted->pointer_mode;
    return CUDA_SUCCESS;
}

static int apply(const struct object *object, struct math_state *applied,
                 const struct math_state *wanted)
{
    CUstream stream;
    TRY(stream_of(wanted->stream, &stream));
    if (object->kind == KIND_BLAS)
        return apply_to_blas(object->driver_handle, applied, wanted, stream);
    if (wanted->stream != applied->stream)
        TRY(MATH_CALL(cudnnSetStream, object->driver_handle, stream));
    applied->stream = wanted->stream;
    return CUDA_SUCCESS;
}

int math_acquire(enum handle_kind kind, const struct math_state *state, bool applies,
                 struct math_use *use)
{
    TRY(handle_find(state->id, kind, &use->object));
    struct guarded_handle *guarded = use->object.data;
    pthread_mutex_lock(&guarded->mutex);
    CHECK_OR_FAIL(!guarded->destroyed, INVALID_HANDLE);
    if (applies)
        TRY(apply(&use->object, &guarded->applied, state));
    use->scalars_on_device = guarded->applied.pointer_mode == CUBLAS_POINTER_MODE_DEVICE;
    return CUDA_SUCCESS;
}

void math_release(struct math_use *use)
{
    struct guarded_handle *guarded = use->object.data;
    if (guarded)
        pthread_mutex_unlock(&guarded->mutex);
    release_object(&use->object);
}
