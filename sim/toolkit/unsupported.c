// Weak "not supported" definitions of every function of one library, whose list the build names. A
// real definition elsewhere in the library overrides its weak one.
#include "library.h"

#define FUNCTION(name)                                                                             \
    __attribute__((weak)) EXPORT int name(void)                                                    \
    {                                                                                              \
        return not_supported_status;                                                               \
    }
#include LIBRARY_FUNCTIONS
