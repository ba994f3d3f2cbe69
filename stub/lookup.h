// Routing of dlsym.
#pragma once

// Has dlsym's signature, and finds the first definition of a symbol that comes after the stub's.
void *next_definition(void *handle, const char *symbol);
