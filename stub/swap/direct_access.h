// Finds out whether something in the process can reach its GPU memory without the CUDA driver API.
#pragma once

// Returns the name of a library that is loaded or a device that is open, or NULL if there is none.
const char *find_direct_access(void);
