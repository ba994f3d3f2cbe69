"""Has a framework compute something, and then take GPU memory until it is refused.

usage: frameworks.py NAME MOST_GIB. It prints one line in cuda-probe's form.
"""

import sys
from typing import Any, Callable, Tuple

CHUNK = 256 << 20

# What a framework offers: a way to take a chunk, and the total memory that it sees.
Setup = Tuple[Callable[[], Any], int]


def pytorch() -> Setup:
    import torch

    ones = torch.ones(512, 512, device="cuda")
    assert (ones @ ones)[0, 0].item() == 512
    convolved = torch.nn.functional.conv2d(ones.view(1, 1, 512, 512), ones[:3, :3].reshape(1, 1, 3, 3))
    assert convolved[0, 0, 0, 0].item() == 9
    total = torch.cuda.get_device_properties(0).total_memory
    assert total == torch.cuda.mem_get_info()[1], "the two totals differ"
    return lambda: torch.ones(CHUNK, dtype=torch.uint8, device="cuda"), total


def pytorch_graphs() -> Setup:
    import torch

    setup = pytorch()
    given = torch.ones(1 << 20, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        doubled = given * 2
    given.fill_(21)
    graph.replay()
    assert doubled[0].item() == 42
    return setup


def jax() -> Setup:
    import jax as framework
    import jax.numpy as jnp

    framework.devices("gpu")  # it fails where JAX would fall back to the CPU
    assert float((jnp.ones((512, 512)) @ jnp.ones((512, 512)))[0, 0]) == 512
    return lambda: jnp.ones(CHUNK, dtype=jnp.uint8).block_until_ready(), 0


def cupy() -> Setup:
    import cupy as cp

    assert float((cp.ones((512, 512)) @ cp.ones((512, 512)))[0, 0]) == 512
    return lambda: cp.ones(CHUNK, dtype=cp.uint8), cp.cuda.Device().mem_info[1]


def triton() -> Setup:
    global tl  # Triton looks a kernel's names up among the module's globals.
    import torch
    import triton as framework
    import triton.language as tl

    @framework.jit
    def double(pointer: "tl.tensor") -> None:
        offsets = tl.arange(0, 128)
        tl.store(pointer + offsets, tl.load(pointer + offsets) * 2)

    values = torch.full((128,), 21.0, device="cuda")
    double[(1,)](values)
    assert values[127].item() == 42
    return pytorch()


def main(name: str, most_gib: int) -> None:
    take, total = {each.__name__: each for each in (pytorch, pytorch_graphs, jax, cupy, triton)}[name]()
    held, result = [], 0
    try:
        while len(held) * CHUNK < most_gib << 30:
            held.append(take())
    except Exception as error:
        if not any(sign in repr(error).lower() for sign in ("out of memory", "outofmemory", "resource_exhausted")):
            raise
        result = 2
    print(f"take total={total} bytes={len(held) * CHUNK} result={result}")


main(sys.argv[1], int(sys.argv[2]))
