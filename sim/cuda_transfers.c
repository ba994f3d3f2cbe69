// Submits copies and memsets. Where a copy's two sides lie decides whether it crosses the link to
// the host, and whether the call waits for it.
#include <stdlib.h>
#include <string.h>

#include "abi/cuda_volumes.h"
#include "cuda_blocks.h"

// The driver stages a copy from pageable memory through a pinned buffer of about this size. A call
// with more to copy waits for the link.
enum { STAGING_BYTES = MiB };

enum residence { ON_DEVICE, PINNED, PAGEABLE };

static enum residence residence_of(const struct place *place, const struct copy *copy)
{
    const struct block *block = block_containing(place->address);
    if (is_device_address(place->address) || (block && is_managed_block(block)))
        return ON_DEVICE;
    uint64_t extent = sat_add(sat_mul(sat_sub(copy->height, 1), place->pitch), copy->width);
    bool within = block && extent <= block->store.bytes - (place->address - block->address);
    return within ? PINNED : PAGEABLE;
}

// When the call that submits some work returns.
enum completion { WHEN_QUEUED, WHEN_STAGED, WHEN_DONE };

// Fills in a copy's route. The rules are those of NVIDIA's "API synchronization behavior".
static enum completion route(struct copy *copy, enum sync_mode sync_mode)
{
    SCOPED_DRIVER_LOCK();
    enum residence to = residence_of(&copy->to, copy);
    enum residence from = residence_of(&copy->from, copy);
    copy->crosses_link = (to == ON_DEVICE) != (from == ON_DEVICE);
    copy->direction = to == ON_DEVICE ? TO_DEVICE : TO_HOST;
    copy->is_pageable = to == PAGEABLE || from == PAGEABLE;
    // The device reaches pinned memory by its own mapping, which must still exist when the copy
    // runs.
    if (is_strict() && to == PINNED)
        copy->to.type = CU_MEMORYTYPE_DEVICE;
    if (is_strict() && from == PINNED)
        copy->from.type = CU_MEMORYTYPE_DEVICE;
    if (to == ON_DEVICE && from == ON_DEVICE) {
        bool managed =
            !is_device_address(copy->to.address) || !is_device_address(copy->from.address);
        return managed && sync_mode == SYNCHRONOUS ? WHEN_DONE : WHEN_QUEUED;
    }
    if (sync_mode == SYNCHRONOUS || !copy->crosses_link || to == PAGEABLE)
        return WHEN_DONE;
    if (from != PAGEABLE)
        return WHEN_QUEUED;
    return copy->height == 1 && copy->width <= STAGING_BYTES ? WHEN_STAGED : WHEN_DONE;
}

static CUresult stage(struct copy *copy)
{
    if (!copy->width)
        return CUDA_SUCCESS;
    copy->staging = malloc(copy->width);
    CHECK_OR_FAIL(copy->staging, OUT_OF_MEMORY);
    memcpy(copy->staging, (const void *)(uintptr_t)copy->from.address, copy->width);
    copy->from.address = (uintptr_t)copy->staging;
    return CUDA_SUCCESS;
}

// The call itself refuses addresses that are invalid already.
static CUresult check_addresses(CUcontext context, const struct work *work)
{
    struct accessor check = {.context = context, .is_check = true};
    return work->type == CU_GRAPH_NODE_TYPE_MEMSET ? perform_fill(&check, &work->set)
                                                   : perform_copy(&check, &work->copy);
}

static enum completion completion_of_fill(const struct fill *fill, enum sync_mode sync_mode)
{
    return sync_mode == SYNCHRONOUS && !is_device_address(fill->to) ? WHEN_DONE : WHEN_QUEUED;
}

CUresult submit_transfer(struct work *work, CUstream stream, enum sync_mode sync_mode)
{
    TRY(usable_stream(&stream));
    if (sync_mode == SYNCHRONOUS)
        TRY(check_not_capturing(stream));
    enum completion completion = work->type == CU_GRAPH_NODE_TYPE_MEMSET
                                     ? completion_of_fill(&work->set, sync_mode)
                                     : route(&work->copy, sync_mode);
    if (stream->capture)
        return capture_work(stream, work);
    if (is_strict()) {
        TRY(check_addresses(stream->object.context, work));
        if (completion == WHEN_STAGED)
            TRY(stage(&work->copy));
    } else if (sync_mode == SYNCHRONOUS) {
        wait_for_marks(work_of_stream(stream)); // since it has its effect at once
    }
    TRY(submit(stream, work));
    if (completion != WHEN_DONE || (!is_strict() && sync_mode == ASYNCHRONOUS))
        return CUDA_SUCCESS;
    struct origin scope = work_so_far(stream->object.context, stream);
    if (state->link_rate)
        wait_for_marks(work_of_stream(stream));
    return outcome_of(&scope, true);
}
