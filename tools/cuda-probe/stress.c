#include "stress.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { THREADS = 4, MOST_HELD = 512 };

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
    struct holding holdings[MOST_HELD];
} workers[THREADS];

static void take(struct plan *plan, struct holding *holding, unsigned *seed)
{
    const struct way *way = &ways[(unsigned)rand_r(seed) % plan->way_count];
    size_t bytes = (1 + (size_t)rand_r(seed) % (plan->largest / plan->unit)) * plan->unit;
    *holding = (struct holding){.bytes = bytes, .device = plan->device};
    int result = way->take(holding);
    if (result == CUDA_SUCCESS) {
        holding->way = way;
        size_t live = plan->live += bytes, peak = plan->peak;
        while (live > peak && !atomic_compare_exchange_weak(&plan->peak, &peak, live))
            continue;
        plan->given++;
    } else if (result == CUDA_ERROR_OUT_OF_MEMORY) {
        plan->refused++;
    } else {
        fprintf(stderr, "taking by %s gave %d\n", way->name, plan->error = result);
    }
}

static void give(struct plan *plan, struct holding *holding)
{
    if (!holding->way)
        return;
    plan->live -= holding->bytes;
    int result = holding->way->give(holding);
    if (result != CUDA_SUCCESS)
        fprintf(stderr, "giving back by %s gave %d\n", holding->way->name, plan->error = result);
    holding->way = NULL;
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    struct plan *plan = worker->plan;
    cuCtxSetCurrent(plan->context);
    for (unsigned round = 0; round < plan->rounds; round++) {
        struct holding *holding = &worker->holdings[(unsigned)rand_r(&worker->seed) % plan->held];
        if (holding->way)
            give(plan, holding);
        else
            take(plan, holding, &worker->seed);
    }
    for (unsigned i = 0; !plan->keep && i < plan->held; i++)
        give(plan, &worker->holdings[i]);
    return NULL;
}

static int carry_out(struct plan *plan, unsigned seed)
{
    pthread_t threads[THREADS];
    for (unsigned i = 0; i < THREADS; i++) {
        workers[i].plan = plan;
        workers[i].seed = seed * THREADS + i;
        for (unsigned n = 0; n < MOST_HELD; n++)
            plan->live += workers[i].holdings[n].way ? workers[i].holdings[n].bytes : 0;
    }
    for (unsigned i = 0; i < THREADS; i++)
        TRY(pthread_create(&threads[i], NULL, work, &workers[i]));
    for (unsigned i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    printf(" given=%zu refused=%zu peak=%zu", plan->given, plan->refused, plan->peak);
    return plan->error;
}

int churn(CUcontext context, size_t largest)
{
    TRY(largest ? 0 : CUDA_ERROR_INVALID_VALUE);
    return carry_out(&(struct plan){.context = context,
                                    .rounds = 20000,
                                    .held = MOST_HELD,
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
    return carry_out(&plan, seed);
}
