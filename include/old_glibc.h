// The Makefile puts this before every file of the libraries that tenants load, so that they need no
// more than glibc 2.17 wherever they are built.
#pragma once

#include <features.h>

// From glibc 2.38, _GNU_SOURCE turns strtoul, sscanf and their kin into new functions.
#undef __GLIBC_USE_C2X_STRTOL
#define __GLIBC_USE_C2X_STRTOL 0
#undef __GLIBC_USE_C23_STRTOL
#define __GLIBC_USE_C23_STRTOL 0
