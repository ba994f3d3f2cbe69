// Peer access, which lets one context's kernels reach the cuMemAlloc memory of a context on another
// device. It needs strict memory; without that, no device has a peer.
#include <stdlib.h>

#include "abi/cuda_sharing.h"
#include "cuda_blocks.h"

struct peering {
    CUcontext from, to;
    struct peering *next;
};

static struct peering *peerings;

static bool supports_peers(const struct device *device)
{
    return is_strict() && device->instance_id == NO_INSTANCE && !is_geforce(device);
}

static bool can_be_peers(const struct device *a, const struct device *b)
{
    return a != b && supports_peers(a) && supports_peers(b);
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice ordinal, CUdevice peer_ordinal)
{
    const struct device *device;
    const struct device *peer;
    TRY(device_at(ordinal, &device));
    TRY(device_at(peer_ordinal, &peer));
    CHECK_ARGUMENT(can);
    *can = can_be_peers(device, peer);
    return CUDA_SUCCESS;
}

// Returns the link to a peering, or the null one at the end of the list.
static struct peering **find(CUcontext from, CUcontext to)
{
    struct peering **link = &peerings;
    while (*link && ((*link)->from != primary_or_self(from) || (*link)->to != primary_or_self(to)))
        link = &(*link)->next;
    return link;
}

static void unlink_peering(struct peering **link)
{
    struct peering *peering = *link;
    *link = peering->next;
    free(peering);
}

bool has_peer_access(CUcontext from, CUcontext to)
{
    return *find(from, to);
}

void end_peer_access(CUcontext context)
{
    for (struct peering **link = &peerings; *link;) {
        if ((*link)->from == context || (*link)->to == context)
            unlink_peering(link);
        else
            link = &(*link)->next;
    }
}

static CUresult begin_change(CUcontext peer, CUcontext *current)
{
    CHECK_OR_FAIL(is_strict(), NOT_SUPPORTED);
    effects_catch_up();
    TRY(current_context(current));
    CHECK_OR_FAIL(object_is(peer, KIND_CONTEXT) && peer->active, INVALID_CONTEXT);
    return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags)
{
    ENTER();
    CUcontext current;
    TRY(begin_change(peer, &current));
    CHECK_ARGUMENT(!flags);
    CHECK_OR_FAIL(can_be_peers(current->device, peer->device), PEER_ACCESS_UNSUPPORTED);
    struct peering **link = find(current, peer);
    CHECK_OR_FAIL(!*link, PEER_ACCESS_ALREADY_ENABLED);
    *link = malloc(sizeof **link);
    CHECK_OR_FAIL(*link, OUT_OF_MEMORY);
    **link = (struct peering){primary_or_self(current), primary_or_self(peer), NULL};
    return CUDA_SUCCESS;
}

CUresult cuCtxDisablePeerAccess(CUcontext peer)
{
    ENTER();
    CUcontext current;
    TRY(begin_change(peer, &current));
    struct peering **link = find(current, peer);
    CHECK_OR_FAIL(*link, PEER_ACCESS_NOT_ENABLED);
    unlink_peering(link);
    return CUDA_SUCCESS;
}
