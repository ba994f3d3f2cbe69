// Runs the kernel of product.h on the CPU, in double precision, on the simulated device's memory.
// It fails where a GPU would fault.
#include <math.h>
#include <stdlib.h>

#include "cuda_work.h"
#include "elements.h"

// The device's nominal rate. The CPU's own time is not simulated time.
enum { OPERATIONS_PER_NANOSECOND = 100000, MIN_NANOSECONDS = 3000 };

uint64_t product_duration(const struct product *product)
{
    uint64_t terms =
        sat_mul((uint64_t)product->m * product->n, (uint64_t)product->k * product->batches);
    return MIN_NANOSECONDS + terms / (OPERATIONS_PER_NANOSECOND / 2);
}

static CUresult transfer(const struct accessor *kernel, void *host, CUdeviceptr address,
                         size_t bytes, bool to_device)
{
    struct place on_host = {(uintptr_t)host, 0, CU_MEMORYTYPE_HOST};
    struct place on_device = {address, 0, CU_MEMORYTYPE_DEVICE};
    return perform_copy(kernel, &(struct copy){.to = to_device ? on_device : on_host,
                                               .from = to_device ? on_host : on_device,
                                               .width = bytes,
                                               .height = 1});
}

// A host copy of one matrix of an operand, from its first element to its last.
struct matrix {
    const struct operand *operand;
    CUdeviceptr address;
    char *bytes;
    size_t size;
};

static void free_matrix(struct matrix *matrix)
{
    free(matrix->bytes);
}

#define SCOPED_MATRIX __attribute__((cleanup(free_matrix))) struct matrix

static CUresult fetch(const struct accessor *kernel, const struct product *product,
                      const struct operand *operand, uint64_t batch, uint64_t rows,
                      uint64_t columns, struct matrix *matrix)
{
    size_t each = element_bytes(operand->type);
    *matrix =
        (struct matrix){operand, operand->address + batch * operand->batch_step * each, NULL, 0};
    if (!rows || !columns)
        return CUDA_SUCCESS;
    if (product->has_address_arrays)
        TRY(transfer(kernel, &matrix->address, operand->address + batch * sizeof(CUdeviceptr),
                     sizeof(CUdeviceptr), false));
    uint64_t last =
        sat_add(sat_mul(rows - 1, operand->row_step), sat_mul(columns - 1, operand->column_step));
    matrix->size = sat_mul(sat_add(last, 1), each);
    CHECK_ARGUMENT(each && matrix->address % each == 0 && matrix->size <= UINT32_MAX);
    matrix->bytes = malloc(matrix->size);
    CHECK_OR_FAIL(matrix->bytes, OUT_OF_MEMORY);
    return transfer(kernel, matrix->bytes, matrix->address, matrix->size, false);
}

static void *element_at(const struct matrix *matrix, size_t row, size_t column)
{
    const struct operand *operand = matrix->operand;
    return matrix->bytes +
           (row * operand->row_step + column * operand->column_step) * element_bytes(operand->type);
}

// A matrix that was not fetched is all zeros.
static double value_at(const struct matrix *matrix, size_t row, size_t column)
{
    return matrix->bytes ? element_load(element_at(matrix, row, column), matrix->operand->type) : 0;
}

// The simulated driver is mounted into containers that may have no libm. This finds e^(2|x|) by
// squaring a short series.
static double hyperbolic_tangent(double x)
{
    double step = fabs(x) / 512, power = 1;
    for (int term = 8; term > 0; term--)
        power = 1 + power * step / term;
    for (int i = 0; i < 10; i++)
        power *= power;
    return (x < 0 ? -1 : 1) * (1 - 2 / (power + 1));
}

static double activate(double value, enum activation activation)
{
    if (activation == ACTIVATION_GELU) { // by the approximation that cuBLASLt uses
        double cubic = value + 0.044715 * value * value * value;
        return value / 2 * (1 + hyperbolic_tangent(M_2_SQRTPI * M_SQRT1_2 * cubic));
    }
    return activation == ACTIVATION_RELU && value < 0 ? 0 : value;
}

static CUresult multiply(const struct accessor *kernel, const struct product *product,
                         uint64_t batch, double alpha, double beta)
{
    size_t m = product->m;
    size_t n = product->n;
    size_t k = product->k;
    SCOPED_MATRIX a = {0};
    SCOPED_MATRIX b = {0};
    SCOPED_MATRIX c = {0};
    SCOPED_MATRIX d = {0};
    SCOPED_MATRIX bias = {0};
    TRY(fetch(kernel, product, &product->a, batch, m, k, &a));
    TRY(fetch(kernel, product, &product->b, batch, k, n, &b));
    TRY(fetch(kernel, product, &product->c, batch, beta != 0 ? m : 0, n,
              &c)); // so that NaNs in it vanish
    TRY(fetch(kernel, product, &product->d, batch, m, n, &d));
    TRY(fetch(kernel, product, &product->bias, batch, product->bias.address ? m : 0, 1, &bias));
    // A is converted once, row by row, with a column of B after it.
    double *rows = calloc(sat_add(sat_mul(m + 1, k), 1), sizeof *rows);
    CHECK_OR_FAIL(rows, OUT_OF_MEMORY);
    double *column = rows + m * k;
    for (size_t i = 0; i < m * k; i++)
        rows[i] = value_at(&a, i / k, i % k);
    for (size_t j = 0; j < n; j++) {
        for (size_t l = 0; l < k; l++)
            column[l] = value_at(&b, l, j);
        for (size_t i = 0; i < m; i++) {
            double sum = 0;
            for (size_t l = 0; l < k; l++)
                sum += rows[i * k + l] * column[l];
            double value = alpha * sum + beta * value_at(&c, i, j) + value_at(&bias, i, 0);
            element_store(element_at(&d, i, j), product->d.type,
                          activate(value, product->activation));
        }
    }
    free(rows);
    return transfer(kernel, d.bytes, d.address, d.size, true);
}

static CUresult read_factor(const struct accessor *kernel, struct factor factor, int type,
                            double *value)
{
    *value = factor.value;
    if (!factor.address)
        return CUDA_SUCCESS;
    uint64_t element = 0;
    TRY(transfer(kernel, &element, factor.address, element_bytes(type), false));
    *value = element_load(&element, type);
    return CUDA_SUCCESS;
}

CUresult perform_product(const struct accessor *kernel, const struct product *product)
{
    double alpha;
    double beta;
    TRY(read_factor(kernel, product->alpha, product->factor_type, &alpha));
    TRY(read_factor(kernel, product->beta, product->factor_type, &beta));
    for (uint64_t batch = 0; product->m && product->n && batch < product->batches; batch++)
        TRY(multiply(kernel, product, batch, alpha, beta));
    return CUDA_SUCCESS;
}
