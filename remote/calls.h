// The whole table of calls, in the order of their numbers on the wire; table.h explains the rows.

// clang-format off
#include "cuda_calls.h"
#include "nvml_calls.h"

// Revision 1
#include "framework_calls.h"
#include "cublas_calls.h"
#include "cudnn_calls.h"
// clang-format on
