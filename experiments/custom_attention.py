"""Try a new kind of attention without editing lmjax: train with it, stop, resume, and sample.

python experiments/custom_attention.py [--data my.txt]
lmjax generate runs/custom-attention --plugin experiments/custom_attention.py
"""

import signal
import threading
import time
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import tyro

import lmjax
from lmjax.models.arithmetic import product
from lmjax.models.attention import Heads, Mask, share_heads


class SinkAttention(nn.Module):
    """Each head has a learned logit for attending to nothing, so its weights may sum to less than 1.

    lmjax projects, rotates and caches the keys and values; `mask` says which of them each query may read.
    """

    config: lmjax.ModelConfig

    @nn.compact
    def __call__(self, query: Heads, key: Heads, value: Heads, mask: Mask) -> Heads:
        config = self.config
        key, value = share_heads(key, config.heads), share_heads(value, config.heads)
        logits = product("bhtd,bhsd->bhts", query, key, config.precision) * config.head_width**-0.5 + mask.additive()
        sink = self.param("sink", nn.initializers.zeros, (config.heads,))[:, None, None]
        total = jnp.logaddexp(jax.nn.logsumexp(logits, axis=-1, keepdims=True), sink)
        return product("bhts,bhsd->bhtd", jnp.exp(logits - total), value, config.precision)


def press_ctrl_c_once_training(out: Path) -> None:
    metrics = out / "metrics.jsonl"
    while not (metrics.exists() and metrics.stat().st_size):
        time.sleep(0.01)
    signal.raise_signal(signal.SIGINT)


def main(data: str | None = None, out: Path = Path("runs/custom-attention"), steps: int = 300) -> None:
    def train() -> lmjax.Model:
        return lmjax.train(data, out, preset="char-quick", steps=steps, model={"attention": SinkAttention})

    if not out.exists():
        threading.Thread(target=press_ctrl_c_once_training, args=(out,), daemon=True).start()
        try:
            train()
        except KeyboardInterrupt:
            print("Interrupted. The same call resumes.")
    train()

    model = lmjax.load(out, plugin=SinkAttention)
    assert isinstance(model, lmjax.NetworkModel)
    print(f"Validation loss {model.checkpoint.valid_loss:.4f}")
    print("The" + model.generate("The", temperature=0.7, seed=0)[0].text)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
