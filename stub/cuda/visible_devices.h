// CUDA_VISIBLE_DEVICES, through which the driver is shown only the tenant's GPUs.
#pragma once

// A tenant starts with a value that names no device. A process that never loads the stub, say
// because a job template replaced LD_PRELOAD, then sees no GPU instead of all of them.
#define VISIBLE_PREFIX "CUDA_VISIBLE_DEVICES="
#define NO_DEVICES_ENTRY VISIBLE_PREFIX "prorata-stub-not-loaded"

enum { DEVICE_LIST_SIZE = 64 * 49, VISIBLE_ENTRY_SIZE = sizeof VISIBLE_PREFIX + DEVICE_LIST_SIZE };

// Writes an environment entry that lists, by UUID, the devices that `selection` picks from the
// comma-separated `devices`. A NULL selection picks all. `entry` needs VISIBLE_ENTRY_SIZE bytes.
void translate_selection(char *entry, const char *devices, const char *selection);
