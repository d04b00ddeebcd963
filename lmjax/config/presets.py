"""Named recipes. What a preset leaves out is chosen as it would be without one."""

from typing import Any

GPT2_BLOCK: dict[str, Any] = {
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
LLAMA_BLOCK = GPT2_BLOCK | {"positions": "rotary", "mlp": "swiglu", "norm": "rms", "bias": False}
BERT_BLOCK = GPT2_BLOCK | {
    "family": "bert",
    "mlp": "gelu",
    "norm_position": "post",
    "norm_epsilon": 1e-12,
    "head_bias": True,
}
T5_BLOCK = LLAMA_BLOCK | {
    "family": "t5",
    "positions": "relative",
    "mlp": "relu",
    "norm_epsilon": 1e-6,
    "weight_init": "fan-in",
}


def _tiny(block: dict[str, Any], layers: int, context: int, **others: Any) -> dict[str, Any]:
    """For a CPU, with the default recipe."""
    sizes = {"layers": layers, "width": 128, "heads": 2, "context": context}
    return {"tokenizer": "bpe", "vocab_size": 4096, "model": block | sizes, **others}


def _encoding(block: dict[str, Any], vocab_size: int, layers: int, width: int, learning_rate: float) -> dict[str, Any]:
    sizes = {"layers": layers, "width": width, "heads": width // 64, "context": 512}
    optimizer = {"name": "adamw", "learning_rate": learning_rate, "weight_decay": 0.01}
    return {"tokenizer": "bpe", "vocab_size": vocab_size, "model": block | sizes, "optimizer": optimizer}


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


def _gpt3(layers: int, width: int, heads: int, batch: int, learning_rate: float) -> dict[str, Any]:
    """The paper's sizes, batches and rates over its 300 billion tokens, with dense attention in every layer."""
    preset, tokens = _gpt2(layers, width, learning_rate), 300e9
    preset["model"] |= {"heads": heads, "context": 2048}
    preset["optimizer"] |= {"warmup": 375e6 / tokens}
    return preset | {"batch": batch, "steps": round(tokens / (batch * 2048))}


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
    "llama-tiny": _tiny(LLAMA_BLOCK, 4, 128),
    "bert-tiny": _tiny(BERT_BLOCK, 2, 64, optimizer={"name": "muon", "learning_rate": 0.01, "adam_rate_factor": 0.3}),
    "bert-base": _encoding(BERT_BLOCK, 30_000, 12, 768, 2e-4),
    "bert-large": _encoding(BERT_BLOCK, 30_000, 24, 1024, 1e-4),
    "t5-tiny": _tiny(T5_BLOCK, 2, 64),
    "t5-small": _encoding(T5_BLOCK, 32_000, 6, 512, 1e-3),
    "t5-base": _encoding(T5_BLOCK, 32_000, 12, 768, 5e-4),
    "gpt2": _gpt2(12, 768, 6e-4),
    "gpt2-medium": _gpt2(24, 1024, 3e-4),
    "gpt2-large": _gpt2(36, 1280, 2.5e-4),
    "gpt2-xl": _gpt2(48, 1600, 2e-4),
    "gpt3-125m": _gpt3(12, 768, 12, 256, 6e-4),
    "gpt3-350m": _gpt3(24, 1024, 16, 256, 3e-4),
    "gpt3-760m": _gpt3(24, 1536, 16, 256, 2.5e-4),
    "gpt3-1.3b": _gpt3(24, 2048, 16, 512, 2e-4),  # the paper's 24 heads of 128 do not make 2048
    "gpt3-2.7b": _gpt3(32, 2560, 32, 512, 1.6e-4),
    "gpt3-6.7b": _gpt3(32, 4096, 32, 1024, 1.2e-4),
    "gpt3-13b": _gpt3(40, 5120, 40, 1024, 1e-4),  # nor do 40 of them make its 5140
    "gpt3-175b": _gpt3(96, 12_288, 96, 1536, 0.6e-4),
}
