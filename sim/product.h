// The one kernel of the simulated cuBLAS, which the simulated driver runs on the CPU. For each
// matrix of a batch it computes D = activation(alpha A B + beta C + bias).
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define PRODUCT_KERNEL "matrix_product"

// The steps are in elements, so a transposed matrix or a vector is a matrix too.
struct operand {
    uint64_t address; // of the first matrix, or of an array that has the address of each
    uint64_t row_step, column_step, batch_step;
    int type; // a cudaDataType
};

// A value, or else where the kernel reads it.
struct factor {
    double value;
    uint64_t address;
};

enum activation { ACTIVATION_NONE, ACTIVATION_RELU, ACTIVATION_GELU };

struct product {
    struct operand a, b, c, d, bias; // the bias has no address if there is none
    struct factor alpha, beta;
    int factor_type;
    uint32_t m, n, k, batches;
    enum activation activation;
    bool has_address_arrays;
};
