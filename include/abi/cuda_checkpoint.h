// Draining a context, and checkpointing a process. See cuda.h for the conventions.
#pragma once

#include "cuda_work.h"

typedef enum {
    CU_PROCESS_STATE_RUNNING = 0,
    CU_PROCESS_STATE_LOCKED = 1,
    CU_PROCESS_STATE_CHECKPOINTED = 2,
    CU_PROCESS_STATE_FAILED = 3,
} CUprocessState;

typedef struct {
    unsigned timeoutMs, reserved0;
    uint64_t reserved1[7];
} CUcheckpointLockArgs;

// Each of these is optional, and has only fields that prorata would leave zero.
struct CUcheckpointCheckpointArgs_st;
struct CUcheckpointRestoreArgs_st;
struct CUcheckpointUnlockArgs_st;

#pragma GCC visibility push(default)

CUresult cuCtxRecordEvent(CUcontext context, CUevent event);

CUresult cuCheckpointProcessGetState(int pid, CUprocessState *state);
CUresult cuCheckpointProcessLock(int pid, CUcheckpointLockArgs *arguments);
CUresult cuCheckpointProcessCheckpoint(int pid, struct CUcheckpointCheckpointArgs_st *arguments);
CUresult cuCheckpointProcessRestore(int pid, struct CUcheckpointRestoreArgs_st *arguments);
CUresult cuCheckpointProcessUnlock(int pid, struct CUcheckpointUnlockArgs_st *arguments);

#pragma GCC visibility pop
