// The cuIpc API, which shares a running process's cuMemAlloc memory through a handle. The memory
// remains its creator's, and using it after the creator has freed it is undefined.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cuda_blocks.h"

struct ipc_handle {
    uint64_t magic, bytes, inode;
    int pid, fd;
};

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr pointer)
{
    ENTER();
    struct block *block = block_containing(pointer);
    struct stat file;
    CHECK_ARGUMENT(handle && block && block->kind == BLOCK_PLAIN && !block->freed);
    TRY(store_share(&block->store));
    CHECK_OR_FAIL(fstat(block->store.fd, &file) == 0, UNKNOWN);
    struct ipc_handle ipc_handle = {STATE_MAGIC, block->store.bytes, file.st_ino, getpid(),
                                    block->store.fd};
    *handle = (CUipcMemHandle){0};
    memcpy(handle, &ipc_handle, sizeof ipc_handle);
    return CUDA_SUCCESS;
}

// These are globals because each_block_of passes no user argument.
static const CUipcMemHandle *sought;
static struct block *found;

static void match(struct block *block)
{
    if (block->kind == BLOCK_OPENED && memcmp(block->opened.handle, sought, sizeof *sought) == 0)
        found = block;
}

static CUresult open_ipc_handle(const struct ipc_handle *ipc_handle, struct block *block)
{
    char path[64];
    struct stat file;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", ipc_handle->pid, ipc_handle->fd);
    CHECK_OR_FAIL(stat(path, &file) == 0 && file.st_ino == ipc_handle->inode, INVALID_HANDLE);
    TRY(store_adopt(&block->store, open(path, O_RDWR | O_CLOEXEC)));
    block->opened.handle = malloc(sizeof *block->opened.handle);
    CHECK_OR_FAIL(block->opened.handle, OUT_OF_MEMORY);
    return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *pointer, CUipcMemHandle handle, unsigned flags)
{
    ENTER();
    CUcontext context;
    struct ipc_handle ipc_handle;
    TRY(current_context(&context));
    memcpy(&ipc_handle, &handle, sizeof ipc_handle);
    CHECK_ARGUMENT(pointer && flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS &&
                   ipc_handle.magic == STATE_MAGIC);
    CHECK_OR_FAIL(ipc_handle.pid != getpid(), INVALID_CONTEXT);
    sought = &handle;
    found = NULL;
    each_block_of(context, match);
    sought = NULL;
    if (!found) {
        found = device_block(BLOCK_OPENED, ipc_handle.bytes);
        CHECK_OR_FAIL(found, OUT_OF_MEMORY);
        CUresult result = open_ipc_handle(&ipc_handle, found);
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
    CHECK_ARGUMENT(block);
    effects_catch_up();
    block->opened.count--;
    if (block->opened.count == 0) {
        free(block->opened.handle);
        block_delete(block);
    }
    return CUDA_SUCCESS;
}
