// A "not supported" definition of every function of one library. The build names the list of them.
#include "client.h"

#define FUNCTION(name) DEFINE_UNSUPPORTED(name, math_client.not_supported)
#include LIBRARY_FUNCTIONS
