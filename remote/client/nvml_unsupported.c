// A "not supported" definition of every NVML function.
#include "../unsupported.h"

enum { NOT_SUPPORTED = 3 };

#define FUNCTION(name) DEFINE_UNSUPPORTED(name, NOT_SUPPORTED)
#include "nvml_functions.h"
