"""PyTorch programs for the simulator. Each argument names a case, which asserts for itself."""

import functools
import os
import statistics
import sys
import tempfile
import threading
import time

import torch
import torch.nn.functional as F
from models import MODELS, PRECISIONS, Training
from operations import products  # noqa: F401
from torch.nn.attention import SDPBackend, sdpa_kernel

MIB = 1 << 20
CYCLES_PER_MS = 1_500_000


def whole_numbers(*shape):
    """Their products are exact, so results can be compared for equality."""
    return torch.randint(-9, 10, shape).float()


def copies():
    # The largest spans several of an expandable segment's mappings.
    for size in (1, 1000, 50 * MIB + 3):
        sent = torch.empty(size, dtype=torch.uint8).random_()
        assert torch.equal(sent.cuda().clone().cpu(), sent)
        side = torch.cuda.Stream()
        with torch.cuda.stream(side):
            on_gpu = sent.pin_memory().to("cuda", non_blocking=True)
        torch.cuda.current_stream().wait_stream(side)
        back = on_gpu.to("cpu", non_blocking=True)
        torch.cuda.synchronize()
        assert back.is_pinned() and not sent.is_pinned() and torch.equal(back, sent)


def training():
    for name in MODELS:
        for precision in PRECISIONS:
            run = Training(name, precision, scale=1)
            run.step()
            run.step()
            run.evaluate()
            assert all(each.grad.is_cuda for each in run.model.parameters())


def attention():
    for backend in (SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION):
        for length in (128, 63):  # cuDNN masks the padding of the second
            query = torch.empty(2, 4, length, 64, dtype=torch.half, device="cuda", requires_grad=True)
            with sdpa_kernel(backend):
                F.scaled_dot_product_attention(query, query, query, is_causal=True, dropout_p=0.1).sum().backward()
            torch.cuda.synchronize()
            assert query.grad.shape == query.shape


def fused_gelu():
    """cuBLASLt applies it to a product."""
    rows, weights, bias = whole_numbers(16, 16) / 8, whole_numbers(16, 16), whole_numbers(16)
    result = torch._addmm_activation(bias.cuda(), rows.cuda(), weights.cuda(), use_gelu=True)
    torch.testing.assert_close(result.cpu(), F.gelu(rows @ weights + bias, approximate="tanh"))


def nvrtc():
    """PyTorch compiles this operator's kernel when it is first used."""
    os.environ["USE_PYTORCH_KERNEL_CACHE"] = "0"
    torch.special.i0e(torch.ones(8).cuda()).cpu()


def rnn():
    """The message's own advice must work."""
    try:
        torch.nn.LSTM(8, 8).cuda()
    except RuntimeError:
        torch.backends.cudnn.enabled = False
        torch.nn.LSTM(8, 8).cuda()(torch.ones(4, 2, 8).cuda())[0].sum().backward()
        torch.cuda.synchronize()
    else:
        raise AssertionError("it ran")


def data_loader():
    """Its workers are forked from a process that has used CUDA."""
    rows, weights = whole_numbers(256, 32), whole_numbers(32, 8)
    on_gpu = weights.cuda()
    loader = torch.utils.data.DataLoader(rows, batch_size=16, num_workers=2, pin_memory=True)
    for _ in range(2):
        results = [(batch.cuda(non_blocking=True) @ on_gpu).cpu() for batch in loader]
        assert torch.equal(torch.cat(results), rows @ weights)


def graphs():
    weights, bias = whole_numbers(16, 16), whole_numbers(16)
    given, on_gpu, bias_on_gpu = torch.empty(8, 16, device="cuda"), weights.cuda(), bias.cuda()
    pinned, graph = torch.empty(8, 16).pin_memory(), torch.cuda.CUDAGraph()
    F.linear(given @ on_gpu, on_gpu, bias_on_gpu)
    with torch.cuda.graph(graph):
        given.copy_(pinned, non_blocking=True)
        output = F.linear(given @ on_gpu, on_gpu, bias_on_gpu)
    for _ in range(3):
        pinned.copy_(whole_numbers(8, 16))
        graph.replay()
        assert torch.equal(output.cpu(), F.linear(pinned @ weights, weights, bias))


def notebook():
    """Keeps 400 MiB and a graph on the GPU, and runs a step for each line of input."""
    data = [torch.empty(size, dtype=torch.uint8).random_() for size in (1000, 3 * MIB, 97 * MIB + 1, 300 * MIB)]
    on_gpu = [each.cuda() for each in data]
    weights = whole_numbers(16, 16)
    large = torch.empty(MIB, device="cuda")  # so the operands are in a swappable block
    operand, given = large[:256].view(16, 16).copy_(weights), large[-128:].view(8, 16)
    training, graph = Training("cnn", "fp32", scale=1), torch.cuda.CUDAGraph()
    given @ operand
    with torch.cuda.graph(graph):
        output = given @ operand

    def check(compute):
        sent = whole_numbers(8, 16)
        given.copy_(sent)
        assert torch.equal(compute().cpu(), sent @ weights)

    def read_back():
        for sent, kept in zip(data, on_gpu):
            assert torch.equal(kept.cpu(), sent)

    def monitor():
        assert torch.cuda.mem_get_info()[0] < 300 * MIB < torch.cuda.memory_allocated()
        torch.cuda.synchronize()
        assert torch.cuda.current_stream().query()

    steps = {
        "product": lambda: check(lambda: given @ operand),
        "graph": lambda: check(lambda: graph.replay() or output),
        "capture": graphs,
        "train": training.step,
        "empty_cache": lambda: check(lambda: torch.cuda.empty_cache() or given @ operand),
        "read_back": read_back,
        "monitor": monitor,
    }
    print("ready")
    for line in sys.stdin:
        steps[line.strip()]()
        print(f"{line.strip()} result=0")


def out_of_memory():
    torch.cuda.empty_cache()
    held, total = [], torch.cuda.get_device_properties(0).total_memory
    assert total == torch.cuda.mem_get_info()[1]
    try:
        while len(held) < 100:
            held.append(torch.empty(256 * MIB, dtype=torch.uint8, device="cuda"))
    except torch.OutOfMemoryError:
        print(f"OutOfMemoryError after {len(held)} blocks of 256 MiB in {total // MIB} MiB")
    held.clear()
    copies()


def busy():
    torch.cuda._sleep(1)
    torch.cuda.synchronize()
    print("ready")
    input()
    for _ in range(1100):
        torch.cuda._sleep(CYCLES_PER_MS)
    torch.cuda.synchronize()
    print("done")


def steps():
    """For each line of MODEL PRECISION COUNT MS, runs steps that keep the GPU busy for that much longer."""
    run_of = functools.cache(functools.partial(Training, scale=1))
    for line in sys.stdin:
        name, precision, count, milliseconds = line.split()
        run, times = run_of(name, precision), []
        for _ in range(int(count)):
            start = time.perf_counter_ns()
            torch.cuda._sleep(int(milliseconds) * CYCLES_PER_MS)
            run.step()
            times.append(time.perf_counter_ns() - start)
        print(f"steps ns={statistics.median_low(times)} result=0")


def first_use():
    start = time.perf_counter_ns()
    torch.ones(8, device="cuda").sum().item()
    print(f"first_use ns={time.perf_counter_ns() - start} result=0")


def lost():
    """Each thread works in its own way until the test takes the worker away."""
    run, weights = Training("cnn", "fp32", scale=1), whole_numbers(64, 64)
    on_gpu, outcomes, warm = weights.cuda(), [], threading.Barrier(4, timeout=60)

    def blocking():
        given = whole_numbers(64, 64)
        assert torch.equal((given.cuda() @ on_gpu).cpu(), given @ weights)

    def pinned(back=torch.empty(64, 64).pin_memory()):
        given = whole_numbers(64, 64)
        back.copy_(given.cuda() @ on_gpu, non_blocking=True)
        torch.cuda.synchronize()
        assert torch.equal(back, given @ weights)

    def repeat(work):
        work()
        warm.wait()
        try:
            while True:
                work()
        except RuntimeError as error:
            outcomes.append(error)

    threads = [threading.Thread(target=repeat, args=(work,)) for work in (blocking, pinned, run.step)]
    for thread in threads:
        thread.start()
    warm.wait()
    print("running")
    for thread in threads:
        thread.join()
    assert len(outcomes) == len(threads), outcomes
    print("every thread got an exception, and no wrong result")


def unsupported():
    square = torch.eye(8).cuda()

    def reduce_with_nccl():
        with tempfile.TemporaryDirectory() as directory:
            torch.distributed.init_process_group("nccl", f"file://{directory}/store", world_size=1, rank=0)
            torch.distributed.all_reduce(square)

    sparse = torch.eye(8).to_sparse_csr().cuda()
    works = (lambda: torch.fft.fft(square), lambda: sparse @ square, lambda: torch.linalg.eigh(square), reduce_with_nccl)
    for work in works + works[:3]:
        try:
            work()
        except RuntimeError:
            continue
        raise AssertionError("it ran")
    assert torch.equal((square @ square).cpu(), torch.eye(8))


for case in sys.argv[1:]:
    globals()[case]()
