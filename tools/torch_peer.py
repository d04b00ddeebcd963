"""The PyTorch side of the benchmarks. It runs in its own process, under any Python that has PyTorch.

python torch_peer.py rate SHAPE_JSON eager|compiled cpu|cuda [NANOGPT]   times steps, on request
python torch_peer.py loss NANOGPT CHECKPOINT VAL_BIN                     scores a nanoGPT checkpoint
"""

import importlib
import json
import sys
import time
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional


class Block(nn.Module):
    def __init__(self, width: int, heads: int, bias: bool) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(width, bias=bias), nn.Linear(width, 3 * width, bias))
        self.merge = nn.Linear(width, width, bias)
        up, down = nn.Linear(width, 4 * width, bias), nn.Linear(4 * width, width, bias)
        self.mlp = nn.Sequential(nn.LayerNorm(width, bias=bias), up, nn.GELU("tanh"), down)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.project(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.merge(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Gpt2(nn.Module):
    """Stands in for nanoGPT's model where no checkout of it is at hand."""

    def __init__(self, vocab: int, width: int, layers: int, heads: int, context: int, bias: bool) -> None:
        super().__init__()
        self.table = nn.Parameter(0.02 * torch.randn(vocab, width))
        self.places = nn.Parameter(0.02 * torch.randn(context, width))
        self.stack = nn.Sequential(*(Block(width, heads, bias) for _ in range(layers)), nn.LayerNorm(width, bias=bias))

    def forward(self, inputs: Tensor, targets: Tensor) -> tuple[None, Tensor]:
        logits = self.stack(functional.embedding(inputs, self.table) + self.places) @ self.table.T
        return None, functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def nanogpt_model(checkout: str, **arguments: Any) -> Any:
    sys.path.insert(0, checkout)
    module = importlib.import_module("model")
    return module.GPT(module.GPTConfig(**arguments))


def serve_rates(shape_json: str, mode: str, device: str, checkout: str = "") -> None:
    """For each step count read from standard input, take that many steps and print tokens/s."""
    vocab, width, layers, heads, context, batch, bias = json.loads(shape_json)
    if device == "cuda":
        vocab = -(-vocab // 128) * 128  # padding the vocabulary is the usual way to faster products
    sizes = {"vocab_size": vocab, "n_embd": width, "n_layer": layers, "n_head": heads, "block_size": context}
    model = (
        nanogpt_model(checkout, **sizes, bias=bias) if checkout else Gpt2(vocab, width, layers, heads, context, bias)
    )
    model.to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 6e-4, fused=True)
    forward = torch.compile(model, dynamic=False) if mode == "compiled" else model
    inputs, targets = torch.randint(vocab, (2, batch, context), device=device)
    for line in sys.stdin:
        started = time.perf_counter()
        for _ in range(int(line)):
            with torch.autocast(device, torch.bfloat16):
                loss = forward(inputs, targets)[1]
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
        loss.item()
        print("rate", int(line) * batch * context / (time.perf_counter() - started), flush=True)


@torch.no_grad()
def print_loss(checkout: str, checkpoint: str, tokens_file: str) -> None:
    """Nats a character on the whole file, in windows that do not overlap, as nanoGPT's own estimate has them."""
    saved = torch.load(checkpoint, weights_only=True)
    model = nanogpt_model(checkout, **saved["model_args"]).eval()
    model.load_state_dict(saved["model"])
    tokens = torch.from_numpy(np.fromfile(tokens_file, np.uint16).astype(np.int64))
    window = saved["model_args"]["block_size"]
    pairs = zip(tokens[:-1].split(window), tokens[1:].split(window), strict=True)
    print("loss", sum(model(x[None], y[None])[1].item() * len(y) for x, y in pairs) / (len(tokens) - 1))


if __name__ == "__main__":
    actions: dict[str, Any] = {"rate": serve_rates, "loss": print_loss}
    actions[sys.argv[1]](*sys.argv[2:])
