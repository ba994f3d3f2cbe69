// What the simulator uses, and glibc 2.17 lacks.
#pragma once

#include <stdlib.h>
#include <unistd.h>

#define F_OFD_GETLK 36
#define F_OFD_SETLK 37
#define F_OFD_SETLKW 38
#define MFD_CLOEXEC 1
#define memfd_create(name, flags) ((int)syscall(319, name, flags))
#define reallocarray(array, count, size) realloc(array, (count) * (size))
