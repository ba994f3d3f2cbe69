// The time that the driver's own checkpoint API takes to move this process off the GPU and back.
#include <sys/mman.h>
#include <unistd.h>

#include "abi/cuda_checkpoint.h"
#include "experiment.h"

enum { ROUNDS = 2, STRIDE = 16 * MIB, LOCK_TIMEOUT_MS = 10000 };

static size_t resident_bytes(void)
{
    size_t pages = 0;
    FILE *file = fopen("/proc/self/statm", "re");
    if (!file || fscanf(file, "%*u %zu", &pages) != 1)
        fail("cannot read /proc/self/statm");
    fclose(file);
    return pages * (size_t)getpagesize();
}

static void report_phase(const char *phase, int round, size_t bytes, uint64_t ns)
{
    REPORT("checkpoint phase=%s round=%d bytes=%zu ns=%lu host_resident=%zu", phase, round, bytes,
           ns, resident_bytes());
}

// Every other CUDA call blocks from the lock to the unlock.
static void checkpoint_and_restore(int round, size_t bytes)
{
    __typeof__(cuCheckpointProcessLock) *lock = OPTIONAL(cuCheckpointProcessLock);
    __typeof__(cuCheckpointProcessCheckpoint) *save = OPTIONAL(cuCheckpointProcessCheckpoint);
    __typeof__(cuCheckpointProcessRestore) *restore = OPTIONAL(cuCheckpointProcessRestore);
    __typeof__(cuCheckpointProcessUnlock) *unlock = OPTIONAL(cuCheckpointProcessUnlock);
    CUcheckpointLockArgs timeout = {.timeoutMs = LOCK_TIMEOUT_MS};
    // Each of the other calls takes 64 bytes, for which zeros are the defaults.
    void *defaults = (uint64_t[8]){0};
    int pid = getpid();
    report_phase("lock", round, bytes, TIMED(must(lock(pid, &timeout), "cuCheckpointProcessLock")));
    report_phase("checkpoint", round, bytes,
                 TIMED(must(save(pid, defaults), "cuCheckpointProcessCheckpoint")));
    report_phase("restore", round, bytes,
                 TIMED(must(restore(pid, defaults), "cuCheckpointProcessRestore")));
    report_phase("unlock", round, bytes,
                 TIMED(must(unlock(pid, defaults), "cuCheckpointProcessUnlock")));
}

static uint32_t *register_image(size_t bytes)
{
    int fd = (int)MUST_SYS(memfd_create("image", 0));
    MUST_SYS(ftruncate(fd, (off_t)bytes));
    uint32_t *image = (uint32_t *)MUST_SYS(
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, 0));
    MUST(cuMemHostRegister_v2(image, bytes, 0));
    return image;
}

static uint32_t word_at(size_t offset)
{
    return 0x9e3779b9u * (uint32_t)(offset / STRIDE + 1);
}

void checkpoint(char **arguments)
{
    size_t bytes = number(arguments[0]) / STRIDE * STRIDE;
    size_t registered = number(arguments[1]);
    CUprocessState state;
    CUdeviceptr memory = 0;
    open_context();
    must(OPTIONAL(cuCheckpointProcessGetState)(getpid(), &state), "cuCheckpointProcessGetState");
    if (bytes)
        MUST(cuMemAlloc_v2(&memory, bytes));
    for (size_t at = 0; at < bytes; at += STRIDE)
        MUST(cuMemsetD32_v2(memory + at, word_at(at), STRIDE / sizeof(uint32_t)));
    // The words are read back through the image, which shows that it is still usable.
    uint32_t own;
    uint32_t *word = registered ? register_image(registered) : &own;
    MUST(cuCtxSynchronize());

    for (int round = 1; round <= ROUNDS; round++) {
        checkpoint_and_restore(round, bytes);
        for (size_t at = 0; at < bytes; at += STRIDE) {
            MUST(cuMemcpyDtoH_v2(word, memory + at + STRIDE - sizeof *word, sizeof *word));
            if (*word != word_at(at))
                fail("the memory at offset %zu was not restored", at);
        }
        spin(1000, NULL);
        MUST(cuCtxSynchronize());
    }
}
