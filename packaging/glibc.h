// Definitions that the binaries use and glibc 2.17 lacks. `make dist` force-includes this in every
// file, so it must not include any header that declares anything.
#pragma once

#include <features.h>

#if !__GLIBC_PREREQ(2, 20)
#define F_OFD_GETLK 36
#define F_OFD_SETLK 37
#define F_OFD_SETLKW 38
#endif

#if !__GLIBC_PREREQ(2, 26) && !defined(__ASSEMBLER__)
static inline void *reallocarray(void *array, __SIZE_TYPE__ count, __SIZE_TYPE__ size)
{
    __SIZE_TYPE__ bytes;
    return __builtin_mul_overflow(count, size, &bytes) ? 0 : __builtin_realloc(array, bytes);
}
#endif

#if !__GLIBC_PREREQ(2, 27)
#include <sys/syscall.h>
#define MFD_CLOEXEC 1
#define MFD_ALLOW_SEALING 2
#define MFD_HUGETLB 4
#define F_ADD_SEALS 1033
#define F_GET_SEALS 1034
#define F_SEAL_SHRINK 2
#define F_SEAL_GROW 4
#define memfd_create(name, flags) ((int)syscall(__NR_memfd_create, name, flags))
#endif

#if !__GLIBC_PREREQ(2, 30)
#include <sys/syscall.h>
#define gettid() ((int)syscall(__NR_gettid))
#endif
