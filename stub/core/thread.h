// The stub's own threads.
#pragma once

#include <stdbool.h>

// Starts a thread that lasts as long as the process, and gets none of the application's signals.
bool start_thread(void *(*run)(void *));
