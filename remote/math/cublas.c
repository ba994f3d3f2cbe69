// The remote libcublas. Its routines are generated from the table. Its setters only change the
// handle, whose state travels with each routine.
#include "../blas_status.h"
#include "client.h"

const struct math_client math_client = {MATH_CUBLAS, CUBLAS_STATUS_INVALID_VALUE,
                                        CUBLAS_STATUS_ALLOC_FAILED, CUBLAS_STATUS_NOT_SUPPORTED,
                                        CUBLAS_STATUS_EXECUTION_FAILED};

#define CALL(name, client, worker, flags, ...) EXPORT_##client(name, name, __VA_ARGS__)
#include "../cublas_calls.h"

#define REQUIRE_HANDLE(state) REQUIRE(state, CUBLAS_STATUS_NOT_INITIALIZED)

EXPORT int cublasCreate_v2(struct math_state **state)
{
    return create_handle(ask_blas_create, state);
}

EXPORT int cublasDestroy_v2(struct math_state *state)
{
    REQUIRE_HANDLE(state);
    int status = ask_blas_destroy(state->id);
    free(state);
    return status;
}

// Setting the stream also returns the handle to its default workspace.
EXPORT int cublasSetStream_v2(struct math_state *state, CUstream stream)
{
    REQUIRE_HANDLE(state);
    state->stream = (handle)stream;
    state->has_workspace = false;
    return 0;
}

EXPORT int cublasGetStream_v2(struct math_state *state, CUstream *stream)
{
    REQUIRE_HANDLE(state);
    REQUIRE_VALID(stream);
    *stream = (CUstream)state->stream;
    return 0;
}

EXPORT int cublasSetWorkspace_v2(struct math_state *state, void *workspace, size_t bytes)
{
    enum { ALIGNMENT = 256 };
    REQUIRE_HANDLE(state);
    REQUIRE_VALID((uintptr_t)workspace % ALIGNMENT == 0);
    state->workspace = (uintptr_t)workspace;
    state->workspace_bytes = bytes;
    state->has_workspace = true;
    return 0;
}

EXPORT int cublasSetMathMode(struct math_state *state, int mode)
{
    REQUIRE_HANDLE(state);
    state->math_mode = mode;
    return 0;
}

EXPORT int cublasGetMathMode(struct math_state *state, int *mode)
{
    REQUIRE_HANDLE(state);
    REQUIRE_VALID(mode);
    *mode = state->math_mode;
    return 0;
}

EXPORT int cublasSetPointerMode_v2(struct math_state *state, int mode)
{
    REQUIRE_HANDLE(state);
    REQUIRE_VALID(mode == CUBLAS_POINTER_MODE_HOST || mode == CUBLAS_POINTER_MODE_DEVICE);
    state->pointer_mode = (uint16_t)mode;
    return 0;
}

EXPORT int cublasGetPointerMode_v2(struct math_state *state, int *mode)
{
    REQUIRE_HANDLE(state);
    REQUIRE_VALID(mode);
    *mode = state->pointer_mode;
    return 0;
}

EXPORT int cublasGetVersion_v2(struct math_state *state, int *number)
{
    (void)state;
    REQUIRE_VALID(number);
    TRY(open_library(&(struct math_version){0}));
    *number = (int)library_version_number();
    return 0;
}

EXPORT int cublasGetProperty(int part, int *value)
{
    return library_property(part, value);
}

EXPORT size_t cublasGetCudartVersion(void)
{
    return library_runtime_version();
}

EXPORT const char *cublasGetStatusName(int status)
{
    return blas_status(status).name;
}

EXPORT const char *cublasGetStatusString(int status)
{
    return blas_status(status).text;
}
