"""The default recipe: a model and a schedule for the size of the data and the speed of the hardware."""

import math
from typing import NamedTuple, Self

from lmjax.config.schema import MASKED_SHARE
from lmjax.config.settings import Settings
from lmjax.parallel import devices
from lmjax.parallel.chips import Hardware
from lmjax.threads import cpu_cores

MAX_EPOCHS = 10
MIN_STEPS = 100
DENOISING = ("masked", "masked-tokens", "spans")
MAX_EVALUATIONS = 20
LARGE_VOCABULARY = 1000
FLOPS_A_CHARACTER = 3.6e7  # about four passes of a small character model
MAX_CHARACTERS = 5_000_000
# For a published model, whose weights the usual recipe would wash away.
ADAPTATION = {"optimizer.name": "adamw", "optimizer.warmup": 0.1, "optimizer.weight_decay": 0.01, "model.dropout": 0.1}
ADAPTATION_EPOCHS, ADAPTATION_STEPS = 3, 10  # at most, and at least


class Machine(NamedTuple):
    flops: float  # a second, as small models reach in practice
    default_seconds: float
    step_tokens: int  # the fewest that keep it busy
    devices: int

    @classmethod
    def of(cls, hardware: Hardware) -> Self:
        if hardware.platform == "cpu":
            per_core = 150e9 if devices.has_native_bfloat16() else 60e9
            # Small models stop gaining from more cores, and gain nothing from simulated devices.
            return cls(per_core * min(cpu_cores(), 8), 180, 4096, hardware.devices)
        return cls(
            (hardware.peak_flops or 30e12) / 10 * hardware.devices, 600, 16_384 * hardware.devices, hardware.devices
        )


class Size(NamedTuple):
    layers: int
    width: int
    context: int

    def body(self) -> int:
        return 12 * self.layers * self.width**2

    def flops_per_token(self, vocab_size: int) -> float:
        return 6 * (self.body() + self.width * (vocab_size + 2 * self.layers * self.context))


SIZES = [
    Size(2, 64, 64),
    Size(3, 96, 128),
    Size(3, 128, 128),
    Size(4, 128, 128),
    Size(4, 160, 128),
    Size(4, 192, 128),
    Size(6, 256, 256),
    Size(6, 384, 256),
    Size(8, 512, 512),
    Size(12, 768, 1024),
]


def _budget(asked: Settings, machine: Machine) -> float:
    return machine.flops * (60 * asked["minutes"] if "minutes" in asked else machine.default_seconds)


def choose_tokenizer(asked: Settings, characters: float, machine: Machine) -> Settings:
    """Characters do best when there is time to read them several times; subwords cover more text in less."""
    flops = _budget(asked, machine)
    if "tokenizer" in asked:
        return asked
    if characters < min(MAX_CHARACTERS, max(100_000, flops / FLOPS_A_CHARACTER)):
        return {"tokenizer": "char"} | asked
    return {"tokenizer": "bpe"} | ({"vocab_size": 32_768} if flops > 1e16 and characters > 5e7 else {}) | asked


def _largest_trainable(tokens: int, vocab_size: int, flops: float) -> Size:
    """The largest model that the budget and the data can both feed."""

    def is_fed(size: Size) -> bool:
        return flops / size.flops_per_token(vocab_size) >= 4 * size.body() and 7 * tokens >= size.body()

    return max(filter(is_fed, SIZES), key=Size.body, default=SIZES[0])


def choose(
    asked: Settings,
    tokens: int,
    vocab_size: int,
    machine: Machine,
    shortest: int | None = None,
    is_pretrained: bool = False,
) -> Settings:
    """Every automatic choice, each made in the light of what was asked for and of the choices before it.

    `shortest` is the number of tokens in a mixture's smallest corpus.
    """
    chosen = dict(asked)
    pick = chosen.setdefault
    flops = _budget(asked, machine)

    size = _largest_trainable(tokens, vocab_size, flops)
    heads = asked.get("model.heads") or asked.get("model.kv_heads") or 1
    width = pick("model.width", -(-size.width // (2 * heads)) * 2 * heads)
    context = pick("model.context", min(size.context, max(8, (shortest or tokens) // 4)))
    if is_pretrained:
        chosen |= ADAPTATION | chosen
        pick(
            "row_length",
            min(context, machine.step_tokens // (16 * machine.devices), max(16, (shortest or tokens) // 4)),
        )
        if chosen["optimizer.name"] == "adamw":
            pick("optimizer.learning_rate", 3e-4 if asked.get("model.family") == "t5" else 5e-5)
    pick("objective", {"bert": "masked", "t5": "spans"}.get(asked.get("model.family", ""), "causal"))
    learned = MASKED_SHARE if chosen["objective"] in DENOISING else 1  # of the text, in one pass
    size = Size(pick("model.layers", size.layers), width, chosen.get("row_length", context))
    head_counts = [count for count in range(heads, width + 1, heads) if width % (2 * count) == 0]
    ideal = width / (64 if width > 64 and width % 64 == 0 else 32)  # CPU kernels are built for 64 columns
    pick("model.heads", min(head_counts, key=lambda count: abs(count - ideal), default=heads))
    pick("model.scan_layers", size.layers > 12)
    pick("model.tied_head", vocab_size > LARGE_VOCABULARY)

    affordable = min(
        flops / size.flops_per_token(vocab_size),
        (ADAPTATION_EPOCHS if is_pretrained else MAX_EPOCHS / learned) * tokens,
    )
    step_tokens = min(max(machine.step_tokens, affordable / 4000), affordable / 500, 2**19)
    shards = asked["parallel.data"] * asked.get("parallel.fsdp", 1) if "parallel.data" in asked else machine.devices
    multiple = shards * asked.get("accumulate", 1)
    batch = pick("batch", -(-(2 ** round(math.log2(max(8, step_tokens / size.context)))) // multiple) * multiple)
    steps = pick(
        "steps", max(ADAPTATION_STEPS if is_pretrained else MIN_STEPS, round(affordable / (batch * size.context)))
    )

    # Regularise as much as the text is repeated. Rare tokens are memorised sooner.
    epochs = steps * batch * size.context / tokens * learned
    per_epoch = 0.03 if vocab_size > LARGE_VOCABULARY else 0.015
    pick("model.dropout", round(min(0.25, max(0.0, per_epoch * (epochs - 2))), 2))
    if pick("optimizer.name", "muon") == "muon":
        pick("optimizer.learning_rate", round(0.02 * min(1, (128 / width) ** 0.5), 4))
    else:
        pick("optimizer.learning_rate", 0.3 if chosen["optimizer.name"] == "sgd" else round(min(0.005, 0.5 / width), 5))
    if chosen["optimizer.name"] != "sgd":  # whose rate is so high that the same decay would erase the weights
        pick("optimizer.weight_decay", round(min(0.5, 0.04 * epochs), 2))
    return chosen


def evaluation_interval(steps: int, tokens_per_step: int, valid_tokens: int) -> int:
    """Keep evaluation near a twentieth of the run: it costs about 1.3 times as much a token as training."""
    count = min(MAX_EVALUATIONS, max(1, round(steps * tokens_per_step / (26 * valid_tokens))))
    return -(-steps // count)
