// When work has its effect on memory, and what it meets there.
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "../../../sim/product.h"
#include "strict.h"

static void add_across_mappings(void)
{
    CUdeviceptr base = mapped(2 * MiB, 3);
    OK(cuMemsetD8_v2(base, 0, 6 * MiB));
    OK(add(base + 8, 4 * MiB + 8, MiB, 5, 0, NULL));
    uint64_t packed[] = {base + 8, 8, 8, 2, 20 * MS};
    void *extra[] = {(void *)CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT, packed,
                     (void *)CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT, &(size_t){sizeof packed}, NULL};
    long long began = clock_ns();
    OK(cuLaunchKernel(kernel("add"), 1, 1, 1, 1, 1, 1, 0, NULL, NULL, extra));
    EQUAL(word_at(base + 8), 7);
    EQUAL(clock_ns() - began >= 20 * MS, true);
    for (int i = 1; i < 6; i++)
        EQUAL(word_at(base + 8 + i * MiB), i < 5 ? 5 : 0);
    EQUAL(word_at(base + 16), 0);
    FAILS(INVALID_VALUE, add(base, 64, 0, 1, 0, NULL));
    FAILS(INVALID_VALUE, add(base + 4, 64, 8, 1, 0, NULL));
    OK(add(base, 6 * MiB + 8, 2 * MiB, 1, 0, NULL));
    FAILS(ILLEGAL_ADDRESS, cuCtxSynchronize());
}

CASE(add_spans_mappings)
{
    add_across_mappings();
}

STRICT_CASE(add_spans_mappings_when_it_runs)
{
    add_across_mappings();
}

CASE(add_is_known_by_its_parameters)
{
    static const char *const images[] = {
        ".visible .entry add(.param .u64 a, .param .u64 b, .param .u64 c) { ret; }",
        ".visible .entry add(.param .u64 a, .param .u64 b, .param .u64 c, .param .u64 d,"
        " .param .u64 e) { ret; }"};
    uint64_t values[] = {zeroed(8), 8, 8, 1, 0};
    for (int i = 0; i < 2; i++) {
        CUmodule module;
        CUfunction function;
        OK(cuModuleLoadData(&module, images[i]));
        OK(cuModuleGetFunction(&function, module, "add"));
        OK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, NULL,
                          (void *[]){values, values + 1, values + 2, values + 3, values + 4},
                          NULL));
        EQUAL(word_at(values[0]), i);
    }
}

STRICT_CASE(work_has_its_effect_when_it_runs)
{
    CUstream stream = side_stream();
    CUdeviceptr words = zeroed(24);
    uint64_t *host = pinned(16);
    close_gate(stream);
    OK(cuMemcpyHtoDAsync_v2(words, host, 8, stream));
    OK(add(words, 8, 8, 1, 0, stream));
    OK(cuMemcpyDtoDAsync_v2(words + 8, words, 8, stream));
    OK(cuMemsetD32Async(words + 16, 9, 1, stream));
    OK(cuMemcpyDtoHAsync_v2(host + 1, words + 8, 8, stream));
    host[0] = 41;
    FAILS(NOT_READY, cuStreamQuery(stream));
    EQUAL(word_at(words) | word_at(words + 8) | word_at(words + 16) | host[1], 0);
    open_gate();
    while (cuStreamQuery(stream) == CUDA_ERROR_NOT_READY)
        usleep(100);
    EQUAL(host[1], 42);
    EQUAL(word_at(words + 16), 9);
}

STRICT_CASE(streams_have_their_effects_in_the_order_of_time)
{
    CUstream first = side_stream(), second = side_stream();
    CUdeviceptr word = zeroed(8);
    close_gate(first);
    OK(cuStreamWaitEvent(second, record_on(first), 0));
    OK(launch(kernel("spin"), 5 * MS, first));
    OK(cuMemsetD32Async(word, 1, 1, first));
    OK(cuMemsetD32Async(word, 2, 1, second));
    open_gate();
    usleep(50000); // so that both are due at once
    OK(cuCtxSynchronize());
    EQUAL(word_at(word), 1);
}

STRICT_CASE(effects_outlast_the_ring_of_jobs)
{
    CUstream first = side_stream(), second = side_stream();
    CUdeviceptr word = zeroed(8);
    CUfunction spin = kernel("spin");
    OK(cuMemsetD32Async(word, 1, 1, first));
    OK(cuStreamWaitEvent(second, record_on(first), 0));
    OK(cuMemsetD32Async(word, 2, 1, second));
    for (int i = 0; i < 5000; i++)
        OK(launch(spin, 0, first));
    OK(cuCtxSynchronize());
    EQUAL(word_at(word), 2);
}

STRICT_CASE(an_unmap_under_queued_work_is_a_sticky_fault)
{
    CUstream stream = side_stream();
    CUdeviceptr address = mapped(2 * MiB, 1);
    close_gate(stream);
    OK(add(address, 8, 8, 1, 0, stream));
    CUevent event = record_on(stream);
    OK(cuMemUnmap(address, 2 * MiB));
    open_gate();
    FAILS(ILLEGAL_ADDRESS, cuEventSynchronize(event));
    FAILS(ILLEGAL_ADDRESS, cuEventQuery(event));
    FAILS(ILLEGAL_ADDRESS, cuStreamQuery(stream));
    FAILS(ILLEGAL_ADDRESS, cuCtxSynchronize());
    FAILS(ILLEGAL_ADDRESS, cuMemAlloc_v2(&address, 1));
    OK(cuDevicePrimaryCtxReset_v2(0));
    primary_of(0);
    EQUAL(word_at(zeroed(8)), 0);
}

STRICT_CASE(an_unmap_after_work_has_run_is_harmless)
{
    CUdeviceptr address = mapped(2 * MiB, 1);
    OK(add(address, 8, 8, 1, MS, NULL));
    usleep(20000); // nothing has asked the simulator since
    OK(cuMemUnmap(address, 2 * MiB));
    OK(cuCtxSynchronize());
}

STRICT_CASE(access_that_is_withdrawn_under_a_copy_is_a_fault)
{
    CUstream stream = side_stream();
    CUdeviceptr address = mapped(2 * MiB, 1);
    close_gate(stream);
    OK(cuMemcpyHtoDAsync_v2(address, pinned(8), 8, stream));
    OK(set_access(address, 2 * MiB, 0, READ_ONLY));
    FAILS(INVALID_VALUE, cuMemsetD8Async(address, 0, 1, stream));
    open_gate();
    FAILS(ILLEGAL_ADDRESS, cuStreamSynchronize(stream));
}

STRICT_CASE(access_that_comes_too_late_is_a_fault)
{
    CUdeviceptr address = mapped(2 * MiB, 1);
    OK(set_access(address, 2 * MiB, 0, CU_MEM_ACCESS_FLAGS_PROT_NONE));
    OK(add(address, 8, 8, 1, 0, NULL));
    usleep(20000);
    OK(set_access(address, 2 * MiB, 0, READ_WRITE));
    FAILS(ILLEGAL_ADDRESS, cuCtxSynchronize());
}

STRICT_CASE(a_free_waits_for_the_device)
{
    CUstream stream = side_stream();
    CUdeviceptr address = allocated(MiB);
    OK(add(address, MiB, 8, 1, 50 * MS, stream));
    OK(cuMemFree_v2(address));
    OK(cuStreamQuery(stream));
    uint64_t *host = pinned(8);
    OK(add((uintptr_t)host, 8, 8, 1, 50 * MS, stream));
    OK(cuMemFreeHost(host));
    OK(cuStreamQuery(stream));
}

STRICT_CASE(an_async_free_follows_its_stream)
{
    CUstream stream = side_stream();
    CUdeviceptr address;
    uint64_t *host = pinned(8);
    close_gate(stream);
    OK(cuMemAllocAsync(&address, MiB, stream));
    OK(add(address, 8, 8, 1, 0, stream));
    OK(cuMemcpyDtoHAsync_v2(host, address, 8, stream));
    OK(cuMemFreeAsync(address, stream));
    FAILS(INVALID_VALUE, cuMemFreeAsync(address, stream));
    open_gate();
    OK(cuStreamSynchronize(stream));
    EQUAL(*host, POISON + 1);
    OK(add(address, 8, 8, 1, 0, stream));
    FAILS(ILLEGAL_ADDRESS, cuStreamSynchronize(stream));
}

STRICT_CASE(a_destroyed_context_drops_its_work)
{
    CUcontext context;
    CUdeviceptr address = mapped(2 * MiB, 1);
    OK(cuCtxCreate_v2(&context, 0, 0));
    OK(add(address, 8, 8, 1, HOUR, NULL));
    OK(cuMemFreeAsync(allocated(64 * MiB), NULL));
    OK(cuCtxDestroy_v2(context));
    EQUAL(word_at(address), POISON);
    HELD(2 * MiB);
}

STRICT_CASE(a_graph_has_its_effects_when_it_runs)
{
    CUstream stream = side_stream();
    CUdeviceptr sum = mapped(2 * MiB, 1), scratch;
    uint64_t *host = pinned(8);
    CUgraph graph;
    CUgraphExec exec;
    OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    OK(add(sum, 8, 8, 1, 0, stream));
    OK(cuMemAllocAsync(&scratch, MiB, stream));
    OK(cuMemcpyDtoDAsync_v2(scratch, sum, 8, stream));
    OK(cuMemcpyDtoHAsync_v2(host, scratch, 8, stream));
    OK(cuMemFreeAsync(scratch, stream));
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithFlags(&exec, graph, 0));
    close_gate(stream);
    OK(cuGraphLaunch(exec, stream));
    OK(cuGraphLaunch(exec, stream));
    EQUAL(word_at(sum), POISON);
    open_gate();
    OK(cuStreamSynchronize(stream));
    EQUAL(*host, POISON + 2);

    close_gate(stream);
    OK(cuGraphLaunch(exec, stream));
    OK(cuGraphExecDestroy(exec));
    OK(cuGraphDestroy(graph));
    OK(cuMemUnmap(sum, 2 * MiB));
    open_gate();
    FAILS(ILLEGAL_ADDRESS, cuStreamSynchronize(stream));
}

STRICT_CASE(a_product_reads_its_operands_when_it_runs)
{
    enum { DOUBLE = 1 }; // CUDA_R_64F
    char image[128];
    CUmodule module;
    CUfunction multiply;
    snprintf(image, sizeof image, ".entry " PRODUCT_KERNEL "(.param .align 8 .b8 p[%zu]) {}",
             sizeof(struct product));
    OK(cuModuleLoadData(&module, image));
    OK(cuModuleGetFunction(&multiply, module, PRODUCT_KERNEL));
    CUstream stream = side_stream();
    struct operand x = {.address = zeroed(8), .type = DOUBLE};
    struct product square = {
        .a = x, .b = x, .c = x, .d = x, .alpha.value = 1, .m = 1, .n = 1, .k = 1, .batches = 1};
    double value = 3;
    close_gate(stream);
    OK(cuLaunchKernel(multiply, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&square}, NULL));
    OK(cuMemcpyHtoD_v2(x.address, &value, sizeof value));
    open_gate();
    OK(cuMemcpyDtoHAsync_v2(&value, x.address, sizeof value, stream));
    EQUAL(value, 9);
}

STRICT_CASE(pageable_memory_is_staged_or_waited_for)
{
    static uint64_t large[MiB];
    CUstream stream = side_stream();
    CUdeviceptr address = zeroed(sizeof large);
    uint64_t word = 7;
    close_gate(stream);
    OK(cuMemcpyHtoDAsync_v2(address, &word, 8, stream));
    word = 8;
    open_gate();
    OK(cuMemcpyDtoHAsync_v2(&word, address, 8, stream));
    EQUAL(word, 7);
    large[0] = 9;
    OK(cuMemcpyHtoDAsync_v2(address, large, sizeof large, stream));
    large[0] = 10;
    OK(cuStreamSynchronize(stream));
    EQUAL(word_at(address), 9);
}

STRICT_CASE(a_synchronous_copy_waits_only_if_the_host_can_see_it)
{
    CUdeviceptr words = zeroed(16), managed;
    OK(cuMemAllocManaged(&managed, 8, CU_MEM_ATTACH_GLOBAL));
    close_gate(NULL);
    OK(cuMemsetD32_v2(words, 5, 1));
    OK(cuMemcpyDtoD_v2(words + 8, words, 8));
    open_gate();
    OK(cuMemcpy(managed, words + 8, 8));
    EQUAL(*(uint64_t *)managed, 5);
}

static void *add_and_check(void *context)
{
    OK(cuCtxSetCurrent(context));
    CUstream stream = side_stream();
    uint64_t *host = pinned(8);
    for (uint64_t round = 1; round <= 100; round++) {
        CUdeviceptr address = mapped(2 * MiB, 1);
        OK(add(address, 8, 8, round, 1000, stream));
        OK(cuMemcpyDtoHAsync_v2(host, address, 8, stream));
        OK(cuStreamSynchronize(stream));
        EQUAL(*host, POISON + round);
        OK(cuMemUnmap(address, 2 * MiB));
    }
    return NULL;
}

STRICT_CASE(threads_see_their_own_effects)
{
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        OK(pthread_create(&threads[i], NULL, add_and_check, primary_of(0)));
    for (int i = 0; i < 4; i++)
        OK(pthread_join(threads[i], NULL));
}
