"""Runs PyTorch operations that reach each part of a remote GPU, and checks each against the CPU.

usage: operations.py [NAME...]. It prints a line in cuda-probe's form for each, and the cause of each failure on
standard error.
"""

import sys
import traceback
from typing import Callable, Dict

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

OPERATIONS: Dict[str, Callable[[], None]] = {}
TOLERANCES = {torch.float16: 5e-3, torch.bfloat16: 3e-2, torch.float32: 2e-3, torch.complex64: 2e-3}
REAL = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
EXACT = (torch.float32, torch.float64, torch.complex64, torch.complex128)


def operation(function: Callable[[], None]) -> Callable[[], None]:
    OPERATIONS[function.__name__] = function
    return function


def agrees(function: Callable[..., torch.Tensor], dtype: torch.dtype, *shapes: tuple, gradients: bool = False) -> None:
    """Compares a function of random tensors on the GPU with the same in double precision on the CPU."""
    given = [torch.randn(shape, dtype=dtype) for shape in shapes]
    wide = torch.complex128 if dtype.is_complex else torch.float64
    results = []
    for inputs in ([each.cuda() for each in given], [each.to(wide) for each in given]):
        output = function(*(each.requires_grad_(gradients) for each in inputs))
        results.append([output, *(torch.autograd.grad(output.square().sum(), inputs) if gradients else ())])
    for got, want in zip(*results):
        error = ((got.cpu().to(wide) - want).norm() / want.norm()).item()
        assert error < TOLERANCES.get(dtype, 1e-10), f"{dtype} {shapes}: the relative error is {error}"


@operation
def products() -> None:
    """It launches none of PyTorch's own kernels, so the simulator can run it too."""
    for dtype in REAL:
        agrees(torch.mm, dtype, (33, 17), (17, 40))
        agrees(lambda a, b: a.t() @ b, dtype, (17, 33), (17, 40))
        agrees(lambda a, b: a @ b.t(), dtype, (33, 17), (40, 17))
        agrees(lambda a, b: a.t() @ b.t(), dtype, (17, 33), (40, 17))
        agrees(lambda a, b: a[:, 8:24] @ b[:16], dtype, (32, 40), (24, 8))
        agrees(torch.bmm, dtype, (5, 9, 16), (5, 16, 24))
        agrees(lambda a, b: a.mT @ b.mT, dtype, (5, 16, 9), (5, 24, 16))
        agrees(lambda c, a, b: torch.addmm(c, a, b, alpha=0.5, beta=-2), dtype, (8, 24), (8, 16), (16, 24))
        agrees(lambda c, a, b: torch.baddbmm(c, a, b, alpha=3, beta=0.25), dtype, (3, 8, 8), (3, 8, 5), (3, 5, 8))
        agrees(F.linear, dtype, (32, 64), (48, 64), (48,))
        agrees(lambda c, a, b: torch._addmm_activation(c, a, b), dtype, (48,), (32, 64), (64, 48))
        agrees(lambda a, x: torch.mv(a.t(), x), dtype, (17, 33), (17,))
        agrees(lambda x: torch.dot(x[::2], x[::2]), dtype, (200,))


@operation
def complex_products() -> None:
    for dtype in (torch.complex64, torch.complex128):
        agrees(lambda c, a, b: torch.addmm(c, a.mH, b, alpha=1 + 2j, beta=3j), dtype, (8, 24), (16, 8), (16, 24))
        agrees(torch.bmm, dtype, (5, 9, 16), (5, 16, 24))
        agrees(torch.mv, dtype, (33, 17), (17,))
        agrees(torch.dot, dtype, (100,), (100,))
        agrees(torch.vdot, dtype, (100,), (100,))


@operation
def triangular_solves() -> None:
    def solve(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return torch.linalg.solve_triangular(a + 10 * torch.eye(8, device=a.device), b, upper=True)

    for dtype in EXACT:
        agrees(solve, dtype, (8, 8), (8, 5))
        agrees(solve, dtype, (20, 8, 8), (20, 8, 5))


@operation
def convolutions() -> None:
    for dtype in REAL:
        agrees(lambda x, w: F.conv2d(x, w, stride=2, groups=2), dtype, (4, 8, 17, 17), (16, 4, 3, 3), gradients=True)
        agrees(F.conv_transpose1d, dtype, (4, 8, 17), (8, 16, 3), gradients=True)
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        agrees(F.conv3d, torch.float32, (2, 4, 9, 9, 9), (8, 4, 3, 3, 3), gradients=True)


@operation
def batch_normalization() -> None:
    def normalize(x: torch.Tensor, scale: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        return F.batch_norm(x, None, None, scale, bias, training=True, eps=0.25).exp()

    def infer(x: torch.Tensor, mean: torch.Tensor, spread: torch.Tensor) -> torch.Tensor:
        return F.batch_norm(x, mean, spread.abs(), mean, spread, eps=0.25)

    for dtype in (torch.float32, torch.float64):
        agrees(normalize, dtype, (4, 8, 5, 5), (8,), (8,), gradients=True)
        agrees(infer, dtype, (4, 8, 5, 5), (8,), (8,))


@operation
def attention() -> None:
    for backend in (SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION):

        def attend(*inputs: torch.Tensor) -> torch.Tensor:
            can_choose = inputs[0].is_cuda and torch.cuda.get_device_capability() >= (8, 0)
            with sdpa_kernel(backend if can_choose else SDPBackend.MATH):
                return F.scaled_dot_product_attention(*inputs, is_causal=True, scale=0.2)

        agrees(attend, torch.float16, *[(2, 4, 128, 64)] * 3, gradients=True)


@operation
def graphs() -> None:
    def replayed(x: torch.Tensor, w: torch.Tensor, linear: torch.Tensor) -> torch.Tensor:
        def compute(batch: torch.Tensor) -> torch.Tensor:
            return F.linear(F.conv2d(batch, w).relu().flatten(1), linear, linear[:, 0].contiguous())

        if not x.is_cuda:
            return compute(x)
        placeholder, graph = torch.zeros_like(x), torch.cuda.CUDAGraph()
        compute(placeholder)
        with torch.cuda.graph(graph):
            output = compute(placeholder)
        placeholder.copy_(x)
        graph.replay()
        return output.clone()

    agrees(replayed, torch.float32, (8, 4, 6, 6), (8, 4, 3, 3), (16, 128))


@operation
def runtime_compilation() -> None:
    agrees(torch.special.i1e, torch.float32, (1000,))
    compiled = torch.compile(lambda x, w: F.gelu(x @ w).softmax(-1))
    agrees(lambda x, w: (compiled if x.is_cuda else compiled.__wrapped__)(x, w), torch.float32, (64, 32), (32, 48))


@operation
def streams_and_pinned_memory() -> None:
    side, source = torch.cuda.Stream(), torch.randn(1 << 22).pin_memory()
    with torch.cuda.stream(side):
        on_gpu = source.to("cuda", non_blocking=True)
    torch.cuda.current_stream().wait_stream(side)
    back = on_gpu.sort().values.to("cpu", non_blocking=True)
    torch.cuda.synchronize()
    assert torch.equal(back, source.sort().values)


def main() -> None:
    torch.manual_seed(1)
    for name in sys.argv[1:] or OPERATIONS:
        result = 0
        try:
            OPERATIONS[name]()
        except Exception:
            traceback.print_exc()
            result = 1
        print(f"operation name={name} result={result}", flush=True)


if __name__ == "__main__":
    main()
