// A table of the process's live driver allocations, keyed by address or handle, so that a free can
// be credited with the right size.
#pragma once

#include "share.h"

enum record_kind {
    RECORD_POINTER = 1,
    RECORD_ARRAY,
    RECORD_VMM_HANDLE,
    RECORD_VMM_MAPPING,
    RECORD_POOL,
    RECORD_GRAPH_MEMORY,
    RECORD_GRAPH_KERNELS,
    RECORD_CONTEXT,
    RECORD_STREAM,
    RECORD_CAPTURE,
    RECORD_SWAP_HANDLE,
};

struct record {
    enum record_kind kind;
    enum nvml_visibility visibility;
    uint64_t key;
    struct share *share;
    uint64_t bytes;
    void *context; // the context whose destruction frees it, if any
    void *detail;  // its meaning depends on the kind
};

// Stores a record, and returns false if host memory runs out. An existing record with the same kind
// and key is returned in `replaced`, whose kind is otherwise zero.
bool records_put(struct record record, struct record *replaced);

bool records_find(enum record_kind kind, uint64_t key, struct record *found);

// Like records_find, but also removes the record.
bool records_take(enum record_kind kind, uint64_t key, struct record *taken);

// Removes each record of a context, and passes it to `each`.
void records_take_all(const void *context, void (*each)(const struct record *));

// Empties the table in a forked child.
void records_reset_after_fork(void);
