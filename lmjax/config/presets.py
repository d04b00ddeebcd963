"""Named recipes. What a preset leaves out is chosen as it would be without one."""

from typing import Any

GPT2_BLOCK = {
    "positions": "learned",
    "mlp": "gelu-tanh",
    "norm": "layer",
    "qk_norm": False,
    "bias": True,
    "tied_head": True,
    "token_shift": 0,
    "ngram_order": 1,
    "weight_init": "gpt2",
}


def _gpt2(layers: int, width: int, learning_rate: float) -> dict[str, Any]:
    return {
        "tokenizer": "bpe",
        "vocab_size": 50_257,
        "model": {**GPT2_BLOCK, "layers": layers, "width": width, "heads": width // 64, "context": 1024},
        "optimizer": {
            "name": "adamw",
            "learning_rate": learning_rate,
            "weight_decay": 0.1,
            "schedule": "cosine",
            "final_rate": 0.1,
        },
    }


PRESETS: dict[str, dict[str, Any]] = {
    "demo": {"tokenizer": "char", "minutes": 0.6},
    "char-quick": {
        "tokenizer": "char",
        "steps": 120,
        "batch": 32,
        "model": {
            "layers": 2,
            "width": 64,
            "heads": 2,
            "context": 64,
            "ngram_order": 3,
            "token_shift": 0,
            "dropout": 0,
        },
        "optimizer": {"name": "muon", "learning_rate": 0.02, "adam_rate_factor": 2.0, "weight_decay": 0},
    },
    "char-best": {
        "tokenizer": "char",
        "steps": 1400,
        "batch": 32,
        "model": {"layers": 4, "width": 160, "heads": 5, "context": 128, "token_shift": 2, "dropout": 0.05},
        "optimizer": {"name": "muon", "learning_rate": 0.015, "adam_rate_factor": 0.7, "weight_decay": 0.2},
    },
    "gpt2": _gpt2(12, 768, 6e-4),
    "gpt2-medium": _gpt2(24, 1024, 3e-4),
    "gpt2-large": _gpt2(36, 1280, 2.5e-4),
    "gpt2-xl": _gpt2(48, 1600, 2e-4),
}
