// The multithreaded random allocation workloads.
#include "stress.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { THREADS = 4, MAX_HELD = 512 };

struct plan {
    CUcontext context;
    CUdevice device;
    unsigned rounds, held, way_count;
    size_t largest, unit;
    bool keep;
    atomic_size_t live, peak, given, refused;
    atomic_int error;
};

static struct worker {
    struct plan *plan;
    unsigned seed;
    struct allocation allocations[MAX_HELD];
} workers[THREADS];

static void allocate(struct plan *plan, struct allocation *allocation, unsigned *seed)
{
    const struct way *way = &ways[(unsigned)rand_r(seed) % plan->way_count];
    size_t bytes = (1 + (size_t)rand_r(seed) % (plan->largest / plan->unit)) * plan->unit;
    *allocation = (struct allocation){.bytes = bytes, .device = plan->device};
    int result = way->allocate(allocation);
    if (result == CUDA_SUCCESS) {
        allocation->way = way;
        size_t live = atomic_fetch_add(&plan->live, bytes) + bytes;
        size_t peak = plan->peak;
        while (live > peak && !atomic_compare_exchange_weak(&plan->peak, &peak, live))
            continue;
        plan->given++;
    } else if (result == CUDA_ERROR_OUT_OF_MEMORY) {
        plan->refused++;
    } else {
        plan->error = result;
        fprintf(stderr, "taking by %s gave %d\n", way->name, result);
    }
}

static void release(struct plan *plan, struct allocation *allocation)
{
    if (!allocation->way)
        return;
    plan->live -= allocation->bytes;
    int result = allocation->way->release(allocation);
    if (result != CUDA_SUCCESS) {
        plan->error = result;
        fprintf(stderr, "giving back by %s gave %d\n", allocation->way->name, result);
    }
    allocation->way = NULL;
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    struct plan *plan = worker->plan;
    cuCtxSetCurrent(plan->context);
    for (unsigned round = 0; round < plan->rounds; round++) {
        struct allocation *allocation =
            &worker->allocations[(unsigned)rand_r(&worker->seed) % plan->held];
        if (allocation->way)
            release(plan, allocation);
        else
            allocate(plan, allocation, &worker->seed);
    }
    return NULL;
}

static int run_plan(struct plan *plan, unsigned seed)
{
    pthread_t threads[THREADS];
    for (unsigned i = 0; i < THREADS; i++) {
        workers[i].plan = plan;
        workers[i].seed = seed * THREADS + i;
        for (unsigned n = 0; n < MAX_HELD; n++)
            plan->live += workers[i].allocations[n].way ? workers[i].allocations[n].bytes : 0;
    }
    for (unsigned i = 0; i < THREADS; i++)
        TRY(pthread_create(&threads[i], NULL, work, &workers[i]));
    for (unsigned i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    // Freed only now, so that the threads' memory adds up even if they ran one after another.
    for (unsigned i = 0; !plan->keep && i < THREADS; i++) {
        for (unsigned n = 0; n < plan->held; n++)
            release(plan, &workers[i].allocations[n]);
    }
    printf(" given=%zu refused=%zu peak=%zu", plan->given, plan->refused, plan->peak);
    return plan->error;
}

int churn(CUcontext context, size_t largest)
{
    TRY(largest ? 0 : CUDA_ERROR_INVALID_VALUE);
    return run_plan(&(struct plan){.context = context,
                                   .rounds = 20000,
                                   .held = MAX_HELD,
                                   .way_count = 1,
                                   .largest = largest,
                                   .unit = 1},
                    1);
}

int mix(CUcontext context, CUdevice device, unsigned seed)
{
    struct plan plan = {.context = context,
                        .device = device,
                        .rounds = 200,
                        .held = 12,
                        .largest = 200 << 20,
                        .unit = 2 << 20,
                        .keep = true};
    // While one thread captures, the driver refuses much of what the others do.
    while (strcmp(ways[plan.way_count].name, "captured") != 0)
        plan.way_count++;
    return run_plan(&plan, seed);
}
