// Exercises the ordering of work between threads, and each thread's own state.
#include <pthread.h>
#include <semaphore.h>

#include "exercise.h"

enum { ROUNDS = 300, THREAD_COUNT = 8, WORDS = 4096 };

static CUcontext context;
static CUfunction total;
static CUstream shared;
static CUevent event;
static struct terms terms;
static sem_t launched, checked;

static pthread_t start(void *(*run)(void *))
{
    pthread_t thread;
    OK(pthread_create(&thread, NULL, run, NULL));
    return thread;
}

// Work that one thread has launched must be visible to another that waits for it, by any method.
static void *check_launches(void *unused)
{
    CUstream own;
    OK(cuCtxSetCurrent(context));
    own = new_stream();
    for (int round = 0; round < ROUNDS; round++) {
        uint32_t sum;
        sem_wait(&launched);
        if (round % 3 == 0)
            OK(cuStreamSynchronize(shared));
        else if (round % 3 == 1)
            OK(cuStreamWaitEvent(own, event, 0));
        else
            OK(cuCtxSynchronize());
        OK(cuMemcpyDtoHAsync_v2(&sum, terms.out, sizeof sum, own) || cuStreamSynchronize(own));
        EXPECT(sum, sum_of(terms));
        sem_post(&checked);
    }
    OK(cuStreamDestroy_v2(own));
    return unused;
}

static void *start_afresh(void *unused)
{
    CUcontext current;
    OK(cuCtxGetCurrent(&current));
    EXPECT((uintptr_t)current, 0);
    OK(cuCtxPushCurrent_v2(context));
    OK(cuMemsetD32Async(terms.out, terms.c, 1, shared));
    return unused;
}

static void *copy_alone(void *unused)
{
    OK(cuCtxSetCurrent(context));
    uint32_t *back = new_pinned(WORDS * sizeof *back);
    CUdeviceptr memory = new_memory(WORDS * sizeof *back);
    for (uint32_t round = 1; round <= ROUNDS; round++) {
        OK(cuMemsetD32Async(memory, round, WORDS, CU_STREAM_PER_THREAD));
        OK(cuMemcpyDtoHAsync_v2(back, memory, WORDS * sizeof *back, CU_STREAM_PER_THREAD));
        OK(cuStreamSynchronize(CU_STREAM_PER_THREAD));
        EXPECT(back[0] == round && back[WORDS - 1] == round, true);
    }
    OK(cuMemFreeHost(back) || cuMemFree_v2(memory));
    return unused;
}

void exercise_threads(void)
{
    CUdeviceptr out = new_memory(sizeof(uint32_t));
    total = load_kernel("total");
    shared = new_stream();
    OK(cuCtxGetCurrent(&context) || cuEventCreate(&event, 0));
    OK(sem_init(&launched, 0, 0) || sem_init(&checked, 0, 0));
    pthread_t threads[THREAD_COUNT] = {start(check_launches)};
    for (int round = 0; round < ROUNDS; round++) {
        terms = random_terms(out);
        OK(launch_one(total, shared, LISTED(terms)) || cuEventRecord(event, shared));
        sem_post(&launched);
        sem_wait(&checked);
    }
    pthread_join(threads[0], NULL);

    // A thread's work outlives the thread, and the next thread inherits none of its state.
    for (terms.c = 0; terms.c < ROUNDS; terms.c++) {
        pthread_join(start(start_afresh), NULL);
        OK(cuStreamSynchronize(shared));
        EXPECT(word_at(out), terms.c);
    }

    for (int i = 0; i < THREAD_COUNT; i++)
        threads[i] = start(copy_alone);
    for (int i = 0; i < THREAD_COUNT; i++)
        pthread_join(threads[i], NULL);
    OK(cuEventDestroy_v2(event) || cuStreamDestroy_v2(shared) || cuMemFree_v2(out));
}
