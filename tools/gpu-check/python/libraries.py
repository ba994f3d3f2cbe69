"""Prints the directories in which PyTorch finds cuBLAS and cuDNN, as "prorata worker --library-path" takes them."""

import os

import torch

ones = torch.ones(1, 1, 8, 8, device="cuda")
assert torch.nn.functional.conv2d(ones @ ones, ones).item() == 512
with open("/proc/self/maps") as maps:
    paths = {line.split(maxsplit=5)[-1].strip() for line in maps if "/libcublas" in line or "/libcudnn" in line}
print(":".join(sorted({os.path.dirname(path) for path in paths})))
