// Exercises linear, 2D and 3D copies, memsets and pinned memory.
#include "exercise.h"

enum { MiB = 1 << 20, LARGEST = 16 * MiB + 5 };

static char sent[LARGEST], back[LARGEST + 1];

void exercise_copies(void)
{
    static const size_t sizes[] = {1, 4095, 32 << 10, 256 << 10, MiB + 3, LARGEST};
    CUdeviceptr first = new_memory(LARGEST + 1);
    CUdeviceptr second;
    CUstream stream = new_stream();
    OK(cuMemAllocAsync(&second, LARGEST, stream));
    for (const size_t *size = sizes; size < sizes + sizeof sizes / sizeof *sizes; size++) {
        back[*size] = 'x';
        OK(cuMemcpyHtoD_v2(first + 1, scramble(sent, *size), *size));
        OK(cuMemcpyDtoH_v2(back, first + 1, *size));
        SAME_BYTES(back, sent, *size);

        // Pageable memory may be used again as soon as the call is back.
        OK(cuMemcpyAsync(first, (uintptr_t)memcpy(back, scramble(sent, *size), *size), *size,
                         stream));
        memset(back, 0, *size);
        OK(cuMemcpyAsync(second, first, *size, stream));
        OK(cuMemcpyAsync((uintptr_t)back, second, *size, stream));
        OK(cuStreamSynchronize(stream));
        SAME_BYTES(back, sent, *size);
        EXPECT(back[*size], 'x');
    }
    CUdeviceptr start;
    unsigned type;
    OK(cuMemGetAddressRange_v2(&start, NULL, first + 100));
    EXPECT(start, first);
    OK(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, first));
    EXPECT(type, CU_MEMORYTYPE_DEVICE);
    OK(cuMemFreeAsync(second, stream));
    OK(cuStreamSynchronize(stream));
    OK(cuStreamDestroy_v2(stream));
    OK(cuMemFree_v2(first));
}

// A box goes from within one host volume, through two on the device, to within another.
static void move_box(size_t width, size_t height, size_t depth, bool pinned)
{
    size_t pitch = width + 13;
    size_t rows = height + 3;
    size_t bytes = pitch * rows * (depth + 2);
    size_t device_pitch;
    char *from = scramble(pinned ? new_pinned(bytes) : sent, bytes);
    char *to = scramble(pinned ? new_pinned(bytes) : back, bytes);
    char *wanted = malloc(bytes);
    memcpy(wanted, to, bytes);
    for (size_t z = 0; z < depth; z++) {
        for (size_t y = 0; y < height; y++)
            memcpy(wanted + ((z + 2) * rows + y + 1) * pitch + 7,
                   from + ((z + 1) * rows + y + 2) * pitch + 5, width);
    }

    CUdeviceptr pitched;
    CUdeviceptr packed = new_memory(width * height * depth);
    OK(cuMemAllocPitch_v2(&pitched, &device_pitch, width, rows * depth, 4));
    CUDA_MEMCPY3D up = {5,
                        2,
                        1,
                        .srcMemoryType = CU_MEMORYTYPE_HOST,
                        .srcHost = from,
                        .srcPitch = pitch,
                        .srcHeight = rows,
                        .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                        .dstDevice = pitched,
                        .dstPitch = device_pitch,
                        .dstHeight = rows,
                        .WidthInBytes = width,
                        .Height = height,
                        .Depth = depth};
    CUDA_MEMCPY3D across = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                            .srcDevice = pitched,
                            .srcPitch = device_pitch,
                            .srcHeight = rows,
                            .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                            .dstDevice = packed,
                            .dstPitch = width,
                            .dstHeight = height,
                            .WidthInBytes = width,
                            .Height = height,
                            .Depth = depth};
    OK(pinned ? cuMemcpy3DAsync_v2(&up, NULL) : cuMemcpy3D_v2(&up));
    OK(cuMemcpy3DAsync_v2(&across, NULL));
    for (size_t z = 0; z < depth; z++) {
        CUDA_MEMCPY2D down = {.srcY = z * height,
                              .srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                              .srcDevice = packed,
                              .srcPitch = width,
                              .dstXInBytes = 7,
                              .dstY = (z + 2) * rows + 1,
                              .dstMemoryType = CU_MEMORYTYPE_HOST,
                              .dstHost = to,
                              .dstPitch = pitch,
                              .WidthInBytes = width,
                              .Height = height};
        OK(pinned ? cuMemcpy2DAsync_v2(&down, NULL) : cuMemcpy2D_v2(&down));
    }
    OK(cuCtxSynchronize());
    SAME_BYTES(to, wanted, bytes);
    free(wanted);
    OK(cuMemFree_v2(pitched) || cuMemFree_v2(packed));
    OK(pinned && (cuMemFreeHost(from) || cuMemFreeHost(to)));
}

void exercise_volumes(void)
{
    for (int pinned = 0; pinned <= 1; pinned++) {
        move_box(3, 5, 4, pinned);
        move_box(1000, 1500, 3, pinned);
        move_box(MiB + 100, 2, 1, pinned);
    }
}

void exercise_fills(void)
{
    enum { WORDS = 64, PITCH = 16 };
    uint32_t wanted[WORDS];
    uint32_t got[WORDS];
    CUdeviceptr memory = new_memory(sizeof wanted);
    OK(cuMemsetD32_v2(memory, 0x01020304, WORDS));
    OK(cuMemsetD16Async(memory + 4, 0xbeef, 2, NULL));
    OK(cuMemsetD8_v2(memory + 8, 0x7f, 4));
    OK(cuMemsetD2D32Async(memory + 4 * PITCH, 4 * PITCH, 9, 2, 3, NULL));
    for (size_t i = 0; i < WORDS; i++)
        wanted[i] = i >= PITCH && i % PITCH < 2 ? 9 : 0x01020304;
    wanted[1] = 0xbeefbeef;
    wanted[2] = 0x7f7f7f7f;
    OK(cuMemcpyDtoH_v2(got, memory, sizeof got));
    SAME_BYTES(got, wanted, sizeof got);
    OK(cuMemFree_v2(memory));
}

void exercise_pinned(void)
{
    enum { BYTES = MiB + 1, PIECES = 3000 };
    char *in = scramble(new_pinned(BYTES), BYTES);
    char *between = new_pinned(BYTES);
    CUdeviceptr first = new_memory(BYTES);
    CUdeviceptr second = new_memory(BYTES);
    CUstream stream = new_stream();
    CUevent done;
    OK(cuEventCreate(&done, 0));
    OK(cuMemHostRegister_v2(memset(back, 0, BYTES), BYTES, 0));
    EXPECT(cuMemHostRegister_v2(back, BYTES, 0), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);

    // The second upload must send what the download before it brings, not what was there.
    OK(launch_one(load_kernel("spin"), stream, (void *[]){&(uint64_t){20000000}}));
    OK(cuMemcpyHtoDAsync_v2(first, in, BYTES, stream));
    OK(cuMemcpyDtoHAsync_v2(between, first, BYTES, stream));
    OK(cuMemcpyHtoDAsync_v2(second, between, BYTES, stream));
    OK(cuMemcpyDtoHAsync_v2(back, second, BYTES, stream));
    OK(cuEventRecord(done, stream));
    while (cuEventQuery(done) == CUDA_ERROR_NOT_READY)
        continue;
    SAME_BYTES(back, in, BYTES);

    // A pending download must not overwrite a later one.
    OK(cuMemsetD8_v2(second, 0, BYTES));
    OK(cuMemcpyDtoHAsync_v2(between, second, BYTES, NULL));
    OK(cuMemcpyDtoH_v2(between, first, BYTES));
    OK(cuCtxSynchronize());
    SAME_BYTES(between, in, BYTES);

    memset(between, 0, PIECES);
    for (size_t i = 0; i < PIECES; i++)
        OK(cuMemcpyDtoHAsync_v2(between + i, first + i, 1, stream));
    OK(cuStreamSynchronize(stream));
    SAME_BYTES(between, in, PIECES);

    OK(cuMemHostUnregister(back) || cuMemFreeHost(in) || cuMemFreeHost(between));
    OK(cuMemFree_v2(first) || cuMemFree_v2(second));
    OK(cuEventDestroy_v2(done) || cuStreamDestroy_v2(stream));
}
