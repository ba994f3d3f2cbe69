// The names and descriptions of the statuses of cuBLAS and cuBLASLt.
#pragma once

struct blas_status {
    int code;
    const char *name, *text;
};

struct blas_status blas_status(int code);
