// What the simulated cuBLAS and cuBLASLt share: the rules for types, and running a product.
#pragma once

#include "../product.h"
#include "library.h"
#include "toolkit/cublas_lt.h"

#define REQUIRE_VALID(condition) REQUIRE(condition, CUBLAS_STATUS_INVALID_VALUE)
#define REQUIRE_SUPPORTED(condition) REQUIRE(condition, CUBLAS_STATUS_NOT_SUPPORTED)

// Describes a column-major matrix that has these rows once the operation has been applied to it.
int describe_operand(struct operand *operand, const void *address, int type, int operation,
                     int64_t rows, int64_t columns, int64_t leading, int64_t batch_step);

// Checks the operands' types against a compute type, and sets the type of the factors.
int check_types(struct product *product, int compute_type);

// Reads alpha and beta from the host, or notes where they are on the device.
int set_factors(struct product *product, const void *alpha, const void *beta, bool on_device);

int run_product(const struct product *product, CUstream stream);
