// A "not supported" definition of every function of the runtime.
#include "../unsupported.h"

enum { NOT_SUPPORTED = 801 };

int record_error(int error);

#define FUNCTION(name) DEFINE_UNSUPPORTED(name, record_error(NOT_SUPPORTED))
#include "toolkit/runtime_functions.h"
