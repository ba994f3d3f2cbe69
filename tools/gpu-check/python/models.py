"""Trains a small transformer and a small CNN, and prints figures by which two runs can be compared.

usage: models.py [STEPS]. It prints lines in cuda-probe's form.
"""

import statistics
import sys
import time
from typing import Callable, Dict, Tuple

import torch
from torch import nn

PRECISIONS = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}

# A model, a batch for it and the batch's labels, all on the CPU.
Problem = Tuple[nn.Module, torch.Tensor, torch.Tensor]


class Transformer(nn.Module):
    def __init__(self, vocabulary: int, width: int, layers: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, width // 32, 4 * width, activation="gelu", batch_first=True)
            for _ in range(layers)
        )
        self.head = nn.Linear(width, vocabulary)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        hidden = self.embedding(tokens)
        for layer in self.layers:
            hidden = layer(hidden)
        return self.head(hidden).flatten(0, 1)


def transformer(scale: int) -> Problem:
    tokens = torch.randint(256, (2 * scale, 16 * scale))
    return Transformer(256, 64 * scale, 2), tokens, tokens.roll(1, 1).flatten()


def cnn(scale: int) -> Problem:
    width = 8 * scale
    model = nn.Sequential(
        nn.Conv2d(3, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(width, 2 * width, 3, stride=2, groups=2), nn.BatchNorm2d(2 * width), nn.ReLU(),
        nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2 * width, 16),
    )  # fmt: skip
    return model, torch.randn(4 * scale, 3, 16 * scale, 16 * scale), torch.randint(16, (4 * scale,))


MODELS: Dict[str, Callable[[int], Problem]] = {"transformer": transformer, "cnn": cnn}


class Training:
    """One model on the GPU, from a fixed seed."""

    def __init__(self, name: str, precision: str, scale: int) -> None:
        torch.manual_seed(1)
        self.model, self.batch, self.labels = (part.cuda() for part in MODELS[name](scale))
        self.optimizer = torch.optim.AdamW(self.model.parameters())
        self.precision = PRECISIONS[precision]

    def loss(self) -> torch.Tensor:
        with torch.autocast("cuda", self.precision, enabled=self.precision != torch.float32):
            return nn.functional.cross_entropy(self.model(self.batch), self.labels)

    def step(self) -> float:
        """Returns the loss, which is the step's one synchronization."""
        self.optimizer.zero_grad()
        loss = self.loss()
        loss.backward()
        self.optimizer.step()
        return loss.item()

    def gradient_norm(self) -> float:
        return sum(each.grad.cpu().double().square().sum().item() for each in self.model.parameters()) ** 0.5

    def evaluate(self) -> float:
        self.model.eval()
        with torch.no_grad():
            return self.loss().item()


def main(steps: int) -> None:
    for name in MODELS:
        for precision in PRECISIONS:
            training = Training(name, precision, scale=8)
            first, gradient, times = training.step(), training.gradient_norm(), []
            for _ in range(steps):
                start = time.perf_counter_ns()
                last = training.step()
                times.append(time.perf_counter_ns() - start)
            print(
                f"train name={name}-{precision} first_loss={first!r} first_gradient={gradient!r} last_loss={last!r}",
                f"evaluation={training.evaluate()!r} ns={statistics.median_low(times)} result=0",
                flush=True,
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 20)
