// The arguments of a matrix product, checked as cuBLAS's documentation says.
#include "products.h"

#include "../elements.h"

const int not_supported_status = CUBLAS_STATUS_NOT_SUPPORTED;
const int version_parts[3] = {LIBRARY_MAJOR, LIBRARY_MAJOR == 12 ? 9 : 1, 0};

int describe_operand(struct operand *operand, const void *address, int type, int operation,
                     int64_t rows, int64_t columns, int64_t leading, int64_t batch_step)
{
    bool transposed = operation != CUBLAS_OP_N;
    REQUIRE_VALID(operation >= CUBLAS_OP_N && operation <= CUBLAS_OP_C);
    REQUIRE_VALID(rows >= 0 && columns >= 0 && leading >= 1 &&
                  leading >= (transposed ? columns : rows));
    REQUIRE_SUPPORTED(element_bytes(type) && batch_step >= 0);
    *operand = (struct operand){(uintptr_t)address, transposed ? (uint64_t)leading : 1,
                                transposed ? 1 : (uint64_t)leading, (uint64_t)batch_step, type};
    return 0;
}

int check_types(struct product *product, int compute_type)
{
    int input = product->a.type;
    int output = product->d.type;
    REQUIRE_SUPPORTED(product->b.type == input && product->c.type == output);
    switch (compute_type) {
    case CUBLAS_COMPUTE_16F:
    case CUBLAS_COMPUTE_16F_PEDANTIC:
        product->factor_type = CUDA_R_16F;
        break;
    case CUBLAS_COMPUTE_32F:
    case CUBLAS_COMPUTE_32F_PEDANTIC:
        product->factor_type = CUDA_R_32F;
        REQUIRE_SUPPORTED(input != CUDA_R_64F && (output == input || output == CUDA_R_32F));
        return 0;
    case CUBLAS_COMPUTE_32F_FAST_16F:
    case CUBLAS_COMPUTE_32F_FAST_16BF:
    case CUBLAS_COMPUTE_32F_FAST_TF32:
        product->factor_type = CUDA_R_32F;
        break;
    case CUBLAS_COMPUTE_64F:
    case CUBLAS_COMPUTE_64F_PEDANTIC:
        product->factor_type = CUDA_R_64F;
        break;
    default:
        return CUBLAS_STATUS_NOT_SUPPORTED;
    }
    REQUIRE_SUPPORTED(input == product->factor_type && output == input);
    return 0;
}

static struct factor factor_at(const void *pointer, int type, bool on_device)
{
    return on_device ? (struct factor){.address = (uintptr_t)pointer}
                     : (struct factor){.value = element_load(pointer, type)};
}

int set_factors(struct product *product, const void *alpha, const void *beta, bool on_device)
{
    REQUIRE_VALID(alpha && beta);
    product->alpha = factor_at(alpha, product->factor_type, on_device);
    product->beta = factor_at(beta, product->factor_type, on_device);
    return 0;
}

int run_product(const struct product *product, CUstream stream)
{
    if (product->m && product->n && product->batches)
        REQUIRE(!launch_kernel(PRODUCT_KERNEL, product, stream), CUBLAS_STATUS_EXECUTION_FAILED);
    return 0;
}
