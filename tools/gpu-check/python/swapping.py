"""Keeps a framework's data on the GPU, and computes with it on demand.

usage: swapping.py NAME. It first prints the names of its operations. For each of those that it then reads on a line of
input, it prints a digest of every bit of the result, in cuda-probe's form.
"""

import hashlib
import sys
from typing import Any, Callable, Dict

SIDE = 4096  # so a matrix has 64 MiB

# Each operation returns a NumPy array, and depends on data that was on the GPU before it was called.
Operations = Dict[str, Callable[[], Any]]


def pytorch() -> Operations:
    import torch

    torch.manual_seed(1)
    torch.backends.cudnn.deterministic = True
    left, right = (torch.randn(SIDE, SIDE).cuda() for _ in range(2))
    large = torch.randn(100 << 20).cuda()  # it spans several chunks or segments
    images, filters = torch.randn(16, 32, 128, 128).cuda(), torch.randn(32, 32, 3, 3).cuda()
    graph = torch.cuda.CUDAGraph()
    left @ right  # cuBLAS makes its handle outside the capture
    with torch.cuda.graph(graph):
        captured = (left @ right).relu()

    def replay() -> Any:
        graph.replay()
        return captured

    operations = {
        "copy": lambda: large,
        "kernel": lambda: large[::16] * 3 + 1,
        "cublas": lambda: left @ right,
        "cudnn": lambda: torch.nn.functional.conv2d(images, filters),
        "cufft": lambda: torch.fft.rfft(left),
        "graph": replay,
    }
    return {name: lambda run=run: run().cpu().numpy() for name, run in operations.items()}


def jax() -> Operations:
    import jax as framework
    import numpy

    framework.devices("gpu")  # it fails where JAX would fall back to the CPU
    left, right = (framework.random.normal(framework.random.key(seed), (SIDE, SIDE)) for seed in (1, 2))
    fused = framework.jit(lambda a, b: framework.numpy.tanh(a) * b + 1)
    return {
        "product": lambda: numpy.asarray(left @ right),
        "jit": lambda: numpy.asarray(fused(left, right)),
    }


def cupy() -> Operations:
    import cupy as cp

    left, right = (cp.random.default_rng(seed).random((SIDE, SIDE), dtype=cp.float32) for seed in (1, 2))
    return {
        "copy": left.get,
        "kernel": lambda: (left * right + 1).get(),
        "cublas": lambda: (left @ right).get(),
        "cufft": lambda: cp.fft.rfft(left).get(),
    }


def triton() -> Operations:
    global tl  # Triton looks a kernel's names up among the module's globals.
    import torch
    import triton as framework
    import triton.language as tl

    @framework.jit
    def square(source: "tl.tensor", target: "tl.tensor") -> None:
        offsets = tl.program_id(0) * 1024 + tl.arange(0, 1024)
        values = tl.load(source + offsets)
        tl.store(target + offsets, values * values)

    torch.manual_seed(1)
    given = torch.randn(SIDE * SIDE).cuda()
    output = torch.empty_like(given)
    compiled = torch.compile(lambda values: values.sin() * 2 + values)

    def launch() -> Any:
        square[(given.numel() // 1024,)](given, output)  # its first call of the driver is a pointer query
        return output.cpu().numpy()

    return {"kernel": launch, "compile": lambda: compiled(given).cpu().numpy()}


def main(name: str) -> None:
    operations = {each.__name__: each for each in (pytorch, jax, cupy, triton)}[name]()
    print(f"load operations={','.join(operations)} result=0", flush=True)
    for line in sys.stdin:
        digest = hashlib.sha256(operations[line.strip()]().tobytes()).hexdigest()
        print(f"{line.strip()} digest={digest} result=0", flush=True)


main(sys.argv[1])
