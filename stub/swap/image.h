// The process's host image: the RAM that its chunks are copied to. It is a memfd whose pages the
// hypervisor makes, so they are not charged to the tenant's cgroup. The process has it mapped, so
// it needs no hypervisor to read it back.
//
// It grows and is pinned in pieces. Only the mover calls these, but for the last.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "driver.h"

// Reports whether the image has that many bytes, and pinning has been tried for all of them.
bool image_is_ready(uint64_t bytes);

// Adds or pins one piece, on the way to that. Returns false if the hypervisor gives no more.
bool image_prepare(uint64_t bytes);

uint64_t image_bytes(void);

// Reports whether image_trim would free anything.
bool image_has_surplus(uint64_t bytes);

// Frees the pieces that lie wholly beyond the first `bytes`.
void image_trim(uint64_t bytes);

// Tells a new hypervisor of the image.
void image_announce(void);

char *image_at(uint64_t offset);

// Returns how many of some bytes one copy can move, since it must stay within a piece to be pinned.
uint64_t image_contiguous(uint64_t offset, uint64_t bytes);

// Pinning ends with the context in which it was done. The caller holds contexts_lock.
void image_note_context_destroyed(CUcontext context);
