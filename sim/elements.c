// Conversions of matrix elements. Each store rounds to the nearest value, and ties to even.
#include "elements.h"

#include <math.h>
#include <string.h>

#include "toolkit/cublas.h"

// The two formats of 16 bits differ in where the exponent ends and the fraction begins.
struct format {
    int fraction_bits, bias;
};

static struct format format_of(int type)
{
    return type == CUDA_R_16F ? (struct format){10, 15} : (struct format){7, 127};
}

static double decode(uint16_t bits, struct format format)
{
    int one = 1 << format.fraction_bits;
    int fraction = bits % one;
    int exponent = (bits & 0x7fff) / one;
    double magnitude = fraction ? NAN : INFINITY;
    if (exponent <= 2 * format.bias)
        magnitude = ldexp(exponent ? one + fraction : fraction,
                          (exponent ? exponent : 1) - format.bias - format.fraction_bits);
    return bits & 0x8000 ? -magnitude : magnitude;
}

// The significand's leading one, or its carry, adds itself to the exponent.
static uint16_t encode(double value, struct format format)
{
    int infinity = (2 * format.bias + 1) << format.fraction_bits;
    int sign = signbit(value) ? 0x8000 : 0;
    if (!isfinite(value))
        return (uint16_t)(sign | infinity | (isnan(value) ? 1 : 0));
    int exponent;
    frexp(value, &exponent);
    exponent = fabs(value) < ldexp(1, 1 - format.bias) ? 1 - format.bias : exponent - 1;
    // Adding 2^52 rounds to an integer, with ties to even.
    double significand = ldexp(fabs(value), format.fraction_bits - exponent) + 0x1p52 - 0x1p52;
    int bits = ((exponent + format.bias - 1) << format.fraction_bits) + (int)significand;
    return (uint16_t)(sign | (bits < infinity ? bits : infinity));
}

size_t element_bytes(int type)
{
    switch (type) {
    case CUDA_R_16F:
    case CUDA_R_16BF:
        return sizeof(uint16_t);
    case CUDA_R_32F:
        return sizeof(float);
    case CUDA_R_64F:
        return sizeof(double);
    default:
        return 0;
    }
}

union element {
    uint16_t bits;
    float single;
    double wide;
};

double element_load(const void *element, int type)
{
    union element loaded = {0};
    memcpy(&loaded, element, element_bytes(type));
    if (type == CUDA_R_64F)
        return loaded.wide;
    return type == CUDA_R_32F ? loaded.single : decode(loaded.bits, format_of(type));
}

void element_store(void *element, int type, double value)
{
    union element stored = {.wide = value};
    if (type == CUDA_R_32F)
        stored.single = (float)value;
    else if (type != CUDA_R_64F)
        stored.bits = encode(value, format_of(type));
    memcpy(element, &stored, element_bytes(type));
}
