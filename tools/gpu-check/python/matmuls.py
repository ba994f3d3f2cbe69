"""Multiplies matrices until its input ends, and answers each line of input as cuda-load does.

usage: matmuls.py SIZE
"""

import sys
import threading
import time

import torch

launches = 0


def answer(done: threading.Event) -> None:
    for _ in sys.stdin:
        print(f"load asked={launches} clock={time.monotonic_ns()} result=0", flush=True)
    done.set()


def main(size: int) -> None:
    global launches
    given = torch.rand(size, size, device="cuda", dtype=torch.float16)
    product = given @ given
    torch.cuda.synchronize()
    done = threading.Event()
    threading.Thread(target=answer, args=(done,)).start()
    while not done.is_set():
        torch.mm(given, given, out=product)
        launches += 1


main(int(sys.argv[1]))
