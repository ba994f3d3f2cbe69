// Declarations shared by the remote libcublas, libcublasLt and libcudnn. They send their calls
// through the remote libcuda.so.1, to the real libraries on the worker's host. A handle that they
// give to the application points to a struct math_state.
#pragma once

#include "../ask.h"

// What differs between the libraries.
extern const struct math_client {
    enum math_library library;
    int invalid, out_of_memory, not_supported, failed; // its statuses
} math_client;

// In these libraries, forward() and so each ask_name() returns the library's own status.

// These return a status from the calling function if the condition is false.
#define REQUIRE(condition, status) TRY((condition) ? 0 : (status))
#define REQUIRE_VALID(condition) REQUIRE(condition, math_client.invalid)

// Logs an unsupported use of a function, and evaluates to the library's status for that.
#define NOT_SUPPORTED(what) (UNSUPPORTED(what), math_client.not_supported)

// Copies a host scalar of some size, or with zero bytes takes its address on the device.
struct scalar scalar_at(const void *pointer, size_t bytes);

// Returns the size of a scalar of some cudaDataType.
size_t scalar_bytes_of(int data_type);

// Has the worker load the library, and gives its version. It says once why that failed.
int open_library(struct math_version *version);

// These return zero if the worker cannot load the library.
size_t library_version_number(void);
size_t library_runtime_version(void);

// Returns one of the version's parts, for the library's GetProperty.
int library_property(int part, int *value);

int create_handle(int (*ask_create)(handle *id), struct math_state **created);
