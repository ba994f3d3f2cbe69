// The build force-includes this header in the libraries that tenants load, so that they need no
// symbol newer than glibc 2.17, wherever they are built.
#pragma once

#include <features.h>

// From glibc 2.38, _GNU_SOURCE redirects strtoul, sscanf and related functions to new symbols.
#undef __GLIBC_USE_C2X_STRTOL
#define __GLIBC_USE_C2X_STRTOL 0
#undef __GLIBC_USE_C23_STRTOL
#define __GLIBC_USE_C23_STRTOL 0
