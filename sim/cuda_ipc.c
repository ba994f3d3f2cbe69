// The older kind of sharing, by a handle that names a plain allocation of a running process. The
// memory stays its creator's: to use it after the creator has freed it is undefined.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cuda_blocks.h"

struct ticket {
    uint64_t magic, bytes, inode;
    int pid, fd;
};

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr pointer)
{
    ENTER();
    struct block *block = block_around(pointer);
    struct stat file;
    REQUIRE(handle && block && block->kind == BLOCK_PLAIN);
    TRY(store_share(&block->store));
    UNLESS(fstat(block->store.fd, &file) == 0, UNKNOWN);
    struct ticket ticket = {STATE_MAGIC, block->store.bytes, file.st_ino, getpid(),
                            block->store.fd};
    *handle = (CUipcMemHandle){0};
    memcpy(handle, &ticket, sizeof ticket);
    return CUDA_SUCCESS;
}

// each_block_of has no argument for these.
static const CUipcMemHandle *sought;
static struct block *found;

static void match(struct block *block)
{
    if (block->kind == BLOCK_OPENED && memcmp(block->opened.handle, sought, sizeof *sought) == 0)
        found = block;
}

static CUresult open_ticket(const struct ticket *ticket, struct block *block)
{
    char path[64];
    struct stat file;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", ticket->pid, ticket->fd);
    UNLESS(stat(path, &file) == 0 && file.st_ino == ticket->inode, INVALID_HANDLE);
    TRY(store_adopt(&block->store, open(path, O_RDWR | O_CLOEXEC)));
    UNLESS(block->opened.handle = malloc(sizeof *block->opened.handle), OUT_OF_MEMORY);
    return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *pointer, CUipcMemHandle handle, unsigned flags)
{
    ENTER();
    CUcontext context;
    struct ticket ticket;
    TRY(current_context(&context));
    memcpy(&ticket, &handle, sizeof ticket);
    REQUIRE(pointer && flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS && ticket.magic == STATE_MAGIC);
    UNLESS(ticket.pid != getpid(), INVALID_CONTEXT);
    sought = &handle;
    found = NULL;
    each_block_of(context, match);
    sought = NULL;
    if (!found) {
        UNLESS(found = device_block(BLOCK_OPENED, ticket.bytes), OUT_OF_MEMORY);
        CUresult result = open_ticket(&ticket, found);
        if (result != CUDA_SUCCESS) {
            block_delete(found);
            return result;
        }
        *found->opened.handle = handle;
        found->opened.count = 0;
        found->context = context;
        found->ordinal = context->ordinal;
    }
    found->opened.count++;
    *pointer = found->address;
    return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr pointer)
{
    ENTER();
    struct block *block = block_at(pointer, BLOCK_OPENED);
    REQUIRE(block);
    if (--block->opened.count == 0) {
        free(block->opened.handle);
        block_delete(block);
    }
    return CUDA_SUCCESS;
}
