// The real floating-point types of cudaDataType, to and from doubles.
#pragma once

#include <stddef.h>

// Returns zero for any other type.
size_t element_bytes(int type);

double element_load(const void *element, int type);
void element_store(void *element, int type, double value);
