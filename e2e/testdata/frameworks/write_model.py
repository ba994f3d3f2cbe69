"""Writes a Llama of two layers, with random weights and a vocabulary of bytes, as a GGUF file."""

import struct
import sys

import numpy as np

WIDTH, HIDDEN, LAYERS, HEADS, ALIGNMENT = 256, 512, 2, 4, 32
UINT32, INT32, FLOAT32, STRING, ARRAY = 4, 5, 6, 8, 9
UNKNOWN, CONTROL, BYTE = 2, 3, 6


def encode(kind, value):
    if kind == STRING:
        return struct.pack("<Q", len(value)) + value.encode()
    if kind == ARRAY:
        inner, items = value
        return struct.pack("<IQ", inner, len(items)) + b"".join(encode(inner, item) for item in items)
    return struct.pack({UINT32: "<I", INT32: "<i", FLOAT32: "<f"}[kind], value)


def padded(data):
    return data + bytes(-len(data) % ALIGNMENT)


tokens = ["<unk>", "<s>", "</s>"] + [f"<0x{byte:02X}>" for byte in range(256)]
metadata = {
    "general.architecture": (STRING, "llama"),
    "llama.context_length": (UINT32, 256),
    "llama.embedding_length": (UINT32, WIDTH),
    "llama.feed_forward_length": (UINT32, HIDDEN),
    "llama.block_count": (UINT32, LAYERS),
    "llama.attention.head_count": (UINT32, HEADS),
    "llama.attention.layer_norm_rms_epsilon": (FLOAT32, 1e-5),
    "tokenizer.ggml.model": (STRING, "llama"),
    "tokenizer.ggml.tokens": (ARRAY, (STRING, tokens)),
    "tokenizer.ggml.scores": (ARRAY, (FLOAT32, [0] * len(tokens))),
    "tokenizer.ggml.token_type": (ARRAY, (INT32, [UNKNOWN, CONTROL, CONTROL] + [BYTE] * 256)),
}
shapes = {"token_embd": (len(tokens), WIDTH), "output_norm": (WIDTH,), "output": (len(tokens), WIDTH)}
for layer in range(LAYERS):
    shapes |= {f"blk.{layer}.attn_{name}": (WIDTH, WIDTH) for name in ("q", "k", "v", "output")}
    shapes |= {f"blk.{layer}.{name}_norm": (WIDTH,) for name in ("attn", "ffn")}
    shapes |= {f"blk.{layer}.ffn_{name}": (HIDDEN, WIDTH) for name in ("gate", "up")}
    shapes[f"blk.{layer}.ffn_down"] = (WIDTH, HIDDEN)

header = b"GGUF" + struct.pack("<IQQ", 3, len(shapes), len(metadata))
for key, (kind, value) in metadata.items():
    header += encode(STRING, key) + encode(UINT32, kind) + encode(kind, value)
weights, random = b"", np.random.default_rng(1)
for name, shape in shapes.items():
    is_half = len(shape) == 2
    header += encode(STRING, name + ".weight")
    header += struct.pack(f"<I{len(shape)}QIQ", len(shape), *reversed(shape), is_half, len(weights))
    weights += padded(random.normal(0, 0.05, shape).astype("<f2" if is_half else "<f4").tobytes())
with open(sys.argv[1], "wb") as file:
    file.write(padded(header) + weights)
