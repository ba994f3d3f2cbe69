"""Takes some of cuda-probe's steps with PyTorch, and prints the same lines.

usage: job.py STEP...     or, to read a step from each line of standard input: job.py -

The steps are info, take=PERCENT%, work and wait.
"""

import sys
import time
from typing import Iterable, List

import torch

CUDA_ERROR_OUT_OF_MEMORY = 2
# As long as a check may last. A task that outlives a killed gpu-check then gives its GPU memory back.
WAIT_SECONDS = 180


def info() -> str:
    free, total = torch.cuda.mem_get_info()
    device_total = torch.cuda.get_device_properties(0).total_memory
    return f"total={total} free={free} device_total={device_total} torch={torch.__version__} result=0"


def take(percent: str, held: List[torch.Tensor]) -> str:
    size = torch.cuda.get_device_properties(0).total_memory * int(percent.rstrip("%")) // 100
    try:
        held.append(torch.ones(size, dtype=torch.uint8, device="cuda"))
    except torch.cuda.OutOfMemoryError:
        return f"bytes={size} result={CUDA_ERROR_OUT_OF_MEMORY}"
    return f"bytes={size} result=0"


def work() -> str:
    """Fits a linear model by gradient descent, which must find the weights that made the data."""
    torch.manual_seed(0)
    inputs = torch.randn(4096, 256, device="cuda")
    truth = torch.randn(256, 256, device="cuda")
    targets = inputs @ truth
    weights = torch.zeros(256, 256, device="cuda", requires_grad=True)
    for _ in range(50):
        loss = (inputs @ weights - targets).square().sum() / (2 * len(inputs))
        (gradient,) = torch.autograd.grad(loss, weights)
        with torch.no_grad():
            weights -= 0.5 * gradient
    error = (weights - truth).abs().max().item()
    return f"intact={int(error < 0.05)} result=0"


def main(steps: Iterable[str]) -> None:
    held: List[torch.Tensor] = []
    for step in steps:
        name, _, argument = step.strip().partition("=")
        if name == "wait":
            print("wait result=0", flush=True)
            time.sleep(WAIT_SECONDS)
            return
        answer = take(argument, held) if name == "take" else {"info": info, "work": work}[name]()
        print(name, answer, flush=True)


if __name__ == "__main__":
    main(sys.stdin if sys.argv[1:] == ["-"] else sys.argv[1:])
