"""Decodes tokens with a Llama model of random weights, or trains it. It downloads nothing.

usage: transformer.py decode|train MEMORY_BYTES

The model has as many layers as can be trained in that much GPU memory, up to 16: 1.1 billion parameters.
"""

import itertools
import math
import sys
import zlib
from typing import Any, Iterator

import torch
import transformers

import load

GIB = 1 << 30
VOCABULARY = 32000
MAX_LAYERS = 16
PROMPT_TOKENS = 128
GENERATED_TOKENS = 128
TRAINING_TOKENS = 1024


def build_model(memory_bytes: int) -> Any:
    dtype = torch.bfloat16 if torch.cuda.get_device_capability()[0] >= 8 else torch.float32
    # In bfloat16, training takes under 1.5 GiB for each layer, and under 5 GiB besides.
    gib_in_bfloat16 = memory_bytes / GIB / (1 if dtype == torch.bfloat16 else 2)
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=max(1, min(MAX_LAYERS, int((gib_in_bfloat16 - 5) / 1.5))),
        num_attention_heads=32,
        num_key_value_heads=8,
    )
    with torch.device("cuda"):
        model: Any = transformers.LlamaForCausalLM(config)
    model.to(dtype)
    torch.cuda.empty_cache()
    return model


def decode(model: Any) -> Iterator[float]:
    """Yields each token, for which it waits as a server that streams them does."""
    model.eval().requires_grad_(False)
    prompt = torch.randint(VOCABULARY, (1, PROMPT_TOKENS), device="cuda")
    while True:
        tokens, cache = prompt, None
        for _ in range(GENERATED_TOKENS):
            output = model(input_ids=tokens, past_key_values=cache, use_cache=True)
            tokens, cache = output.logits[:, -1:].argmax(dim=-1), output.past_key_values
            yield tokens.item()


def train(model: Any, batch_size: int) -> Iterator[float]:
    """Yields the loss of each step."""
    model.train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    while True:
        batch = torch.randint(VOCABULARY, (batch_size, TRAINING_TOKENS), device="cuda")
        loss = model(input_ids=batch, labels=batch, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        value = loss.item()
        if not math.isfinite(value):
            raise ArithmeticError(f"the loss is {value}")
        yield value


def main(mode: str, memory_bytes: int) -> None:
    # cuDNN's attention makes a plan for each new length of the cache, which would be most of what is measured.
    if hasattr(torch.backends.cuda, "enable_cudnn_sdp"):
        torch.backends.cuda.enable_cudnn_sdp(False)
    torch.manual_seed(0)
    model = build_model(memory_bytes)
    if mode == "decode":
        steps, tokens_per_step = decode(model), 1
        first_output = list(itertools.islice(steps, 16))
    else:
        batch_size = 4 if memory_bytes >= 16 * GIB else 1
        steps, tokens_per_step = train(model, batch_size), batch_size * TRAINING_TOKENS
        # Only the first loss is repeatable, since the backward pass adds in no fixed order.
        first_output = [round(next(steps), 3)]
        next(steps)
    load.serve(
        lambda: next(steps),
        tokens_per_step=tokens_per_step,
        checksum=zlib.crc32(repr(first_output).encode()),
        layers=model.config.num_hidden_layers,
        parameters=model.num_parameters(),
        dtype=model.dtype,
        torch=torch.__version__,
        transformers=transformers.__version__,
    )


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
