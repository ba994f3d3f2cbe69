// The mover's connection to the hypervisor. Only the mover calls these, but for link_is_up.
#pragma once

#include <stdbool.h>
#include <stdint.h>

bool link_is_up(void);

// Returns whether it has made a new connection. It tries only a few times a second.
bool link_connect(void);

// Tells the hypervisor to read the usage file again.
void link_report(void);

// Sleeps until the hypervisor has changed the limits, `other` is readable, or the timeout ends.
void link_sleep(int other, uint64_t timeout_ns);

// Has the hypervisor back the first `bytes` of the process's host image. `image` is its descriptor,
// or -1 to get one.
bool link_request_image(int *image, uint64_t bytes);
