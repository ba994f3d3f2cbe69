"""Keeps the GPU busy through one of NVIDIA's libraries, and never waits for it.

usage: library_load.py matmul SIZE random|zeros
       library_load.py cudnn
       library_load.py cufft
"""

import sys
from typing import Callable, Dict

import torch

import load

Step = Callable[[], object]


def matmul(size: str, data: str) -> Step:
    fill = {"random": torch.rand, "zeros": torch.zeros}[data]
    given = fill((int(size), int(size)), device="cuda", dtype=torch.float16)
    product = torch.empty_like(given)
    return lambda: torch.mm(given, given, out=product)


def cudnn() -> Step:
    images = torch.rand(64, 128, 112, 112, device="cuda", dtype=torch.float16)
    filters = torch.rand(128, 128, 3, 3, device="cuda", dtype=torch.float16)
    # conv2d could fall back on a kernel of PyTorch's own. After the filters come the padding, the stride, the
    # dilation and the groups, and then whether to benchmark, to be deterministic and to allow TF32.
    return lambda: torch.cudnn_convolution(images, filters, (1, 1), (1, 1), (1, 1), 1, False, False, True)


def cufft() -> Step:
    signals = torch.rand(8192, 4096, device="cuda", dtype=torch.complex64)
    # A forward transform of contiguous rows is not scaled or copied, so every kernel is cuFFT's.
    return lambda: torch.fft.fft(signals)


def main(name: str, *arguments: str) -> None:
    setups: Dict[str, Callable[..., Step]] = {"matmul": matmul, "cudnn": cudnn, "cufft": cufft}
    step = setups[name](*arguments)
    step()
    torch.cuda.synchronize()
    load.serve(step, torch=torch.__version__)


if __name__ == "__main__":
    main(*sys.argv[1:])
