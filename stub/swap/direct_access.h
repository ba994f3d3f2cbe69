// Some libraries and devices reach GPU memory by no call that the stub sees, so a swap-out could
// lose their writes. A process that has once had one of them is never swapped out.
#pragma once

#include <stdbool.h>

// Looks at the process's libraries and open files. It says so when it first finds one.
bool direct_access_is_seen(void);

// The same, but it looks at most ten times a second.
bool direct_access_was_seen_lately(void);
