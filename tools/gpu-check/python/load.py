"""Repeats a step until standard input ends, and answers each line of input as cuda-load does."""

import sys
import threading
import time
from typing import Callable, Dict, List


class Progress:
    """The steps so far, and how long each has taken since the last report."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.steps = 0
        # A rate is taken between the ends of two steps, so that a long step is never cut in two.
        self.last_end = time.monotonic_ns()
        self.durations: List[int] = []

    def end_step(self) -> None:
        now = time.monotonic_ns()
        with self.lock:
            self.durations.append(now - self.last_end)
            self.steps += 1
            self.last_end = now

    def report(self) -> Dict[str, int]:
        with self.lock:
            steps, clock, durations = self.steps, self.last_end, self.durations
            self.durations = []
        ordered = sorted(durations) or [0]
        return {
            "launches": steps,
            "clock": clock,
            "bursts": len(durations),
            "p50": ordered[len(ordered) // 2],
            "p99": ordered[len(ordered) * 99 // 100],
        }


def serve(step: Callable[[], object], **facts: object) -> None:
    """Adds the facts to each answer. Their values must have no spaces."""
    progress = Progress()
    done = threading.Event()

    def answer() -> None:
        # The unbuffered file has no lock for this thread to hold if a failed step ends the process.
        with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as requests:
            for _ in requests:
                pairs = " ".join(f"{key}={value}" for key, value in {**progress.report(), **facts}.items())
                print(f"load {pairs} result=0", flush=True)
        done.set()

    threading.Thread(target=answer, daemon=True).start()
    while not done.is_set():
        step()
        progress.end_step()
