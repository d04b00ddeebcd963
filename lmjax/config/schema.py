"""Every setting of a training run. Where a default is automatic, training/recipe.py chooses it."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from lmjax.interface import UserError

Part: TypeAlias = str | Callable[..., Any]  # a built-in name, "package.module:Name", or the class or function
Precision: TypeAlias = Literal["float32", "bfloat16"]
Serving: TypeAlias = Literal["float32", "bfloat16", "int8"]  # of a loaded model
Level: TypeAlias = Literal["token", "sentence", "document"]
Pooling: TypeAlias = Literal["mean", "first", "last"]
Holdout: TypeAlias = Literal["spread", "tail"]
HeadKind: TypeAlias = Literal["classification", "regression", "choice", "tagging", "spans"]
Shuffle: TypeAlias = Literal["rows", "blocks"]
GATED_MLPS = ("swiglu", "geglu")
MASKED_SHARE = 0.15  # of the tokens, in BERT's and T5's pre-training
IMAGE_TOKENS = 4  # that stand for a picture
SPAN_TOKENS = 3  # on average, in T5's


def setting(default: Any, help: str, *, low: float = 0, high: float = math.inf, may_change: bool = False) -> Any:
    """A field with its help, its range, and whether a resumed run may change it."""
    return dataclasses.field(default=default, metadata={"help": help, "range": (low, high), "may_change": may_change})


@dataclass(frozen=True)
class ModelConfig:
    """The network. Sizes not given follow from the data and the hardware."""

    family: Literal["transformer", "bert", "t5", "lstm"] = setting(
        "transformer", "A GPT, an encoder, an encoder and a decoder, or an LSTM, which has no use for block settings."
    )
    layers: int = setting(4, "Number of blocks. Default: automatic.", low=1)
    encoder_layers: int | None = setting(None, "Blocks of T5's encoder. Default: as many as its decoder's.", low=1)
    width: int = setting(128, "Features in the residual stream. Default: automatic.", low=1)
    heads: int = setting(4, "Query heads; must divide the width. Default: automatic.", low=1)
    kv_heads: int | None = setting(None, "Key and value heads, for grouped-query attention. Default: heads.", low=1)
    head_size: int | None = setting(None, "Features of a head. Default: width / heads.", low=1)
    context: int = setting(128, "Tokens the model reads at once. Default: automatic.", low=2)
    mlp_width: int | None = setting(None, "Hidden features of the MLP. Default: 4 x width, 8/3 if gated.", low=1)
    attention: Part = setting("auto", "auto, reference, blocked, cudnn, splash, or module:Name.")
    window: int | None = setting(None, "Sliding-window attention over this many tokens. Default: all.", low=1)
    positions: Part = setting("rotary", "rotary, learned, sinusoidal, alibi, relative, none, or module:Name.")
    rotary_base: float = setting(10_000.0, "Base of the rotary wavelengths.", low=1)
    relative_buckets: int = setting(32, "With relative positions: how many distances are told apart.", low=4)
    relative_distance: int = setting(128, "With relative positions: from where all distances are alike.", low=4)
    mlp: Part = setting("relu2", "relu2, relu, gelu, gelu-tanh, swiglu, geglu, or module:Name.")
    norm: Literal["rms", "layer"] = setting("rms", "RMSNorm or LayerNorm.")
    norm_position: Literal["pre", "post"] = setting("pre", "Normalise each branch's input, or the sum after it.")
    norm_epsilon: float = setting(1e-5, "Added to the mean square in a norm.", low=1e-30)
    qk_norm: bool = setting(True, "RMS-normalise each head's queries and keys.")
    bias: bool = setting(False, "Add biases to linear layers and LayerNorm.")
    tied_head: bool = setting(False, "Use the token embedding as the output layer.")
    head_bias: bool = setting(False, "Add a bias to each token's logit.")
    text_types: int = setting(2, "BERT's embeddings that tell a pair's texts apart.")
    word_head: bool = setting(True, "BERT has a head for masked tokens.")
    sentence_head: bool = setting(True, "BERT has a head for next sentences, and is trained on pairs.")
    task_head: HeadKind | None = setting(None, "BERT's head for a task; lmjax finetune sets it. Default: none.")
    classes: int = setting(1, "Outputs of that head.", low=1)
    pooler: Literal["tanh", "relu"] = setting("tanh", "Activation before a head that judges a whole text.")
    image_features: int = setting(0, "A GPT reads this many of a picture first; lmjax caption sets it.")
    logit_cap: float | None = setting(None, "Soft-cap logits at this size with tanh. Default: no cap.", low=1e-3)
    token_shift: int = setting(2, "Mix this many earlier positions into each branch's input.", high=16)
    ngram_order: int = setting(1, "Add hashed embeddings of the last 2 to this many tokens; 1 is off.", low=1, high=16)
    ngram_rows: int = setting(4096, "Rows in the hashed n-gram table.", low=1)
    dropout: float = setting(0.0, "Share of each branch's output dropped in training. Default: automatic.", high=0.99)
    input_dropout: float | None = setting(None, "The same for the embeddings. Default: as --model.dropout.", high=0.99)
    output_dropout: float = setting(0.0, "The same before the output layer.", high=0.99)
    word_dropout: float = setting(0.0, "Share of each row's word types whose embeddings are dropped.", high=0.99)
    shared_dropout: bool = setting(False, "Use one dropout mask for all of a row's positions.")
    activation_penalty: float = setting(0.0, "Weight of the last hidden states' mean square in the loss.")
    change_penalty: float = setting(0.0, "The same for their change from one position to the next.")
    init_range: float = setting(0.1, "An LSTM's weights start uniform within this of zero.")
    weight_init: Literal["fan-in", "gpt2"] = setting("fan-in", "Fan-in with zero output layers, or GPT-2's 0.02.")
    remat: bool = setting(False, "Recompute blocks in the backward pass. Default: if memory needs it.", may_change=True)
    scan_layers: bool = setting(False, "Compile one block and loop over it. Default: above 12 layers.")

    # Filled in from the tokenizer and the hardware; not settings.
    vocab_size: int = 0
    precision: Precision = "float32"
    code: str = ""  # a hash of the plug-ins, so that one that has changed is compiled again
    mesh: Any = None  # to shard activations over
    marks: Any = None  # BERT's and T5's special tokens
    has_kernels: bool = False  # of lmjax's own, for decoding on a CPU
    is_encoder: bool = False  # of the stack that is being run

    @property
    def head_width(self) -> int:
        return self.head_size or self.width // self.heads

    @property
    def hidden_width(self) -> int:
        """Of the MLP. A gate is a third matrix: 8/3 keeps the parameter count."""
        return self.mlp_width or (8 * -(-self.width // 3) if self.mlp in GATED_MLPS else 4 * self.width)

    @property
    def is_large(self) -> bool:
        """From here, decoding takes longer than compiling for it."""
        return 12 * self.layers * self.width**2 > 10**7

    @property
    def is_causal(self) -> bool:
        return self.family in ("transformer", "lstm")

    def __post_init__(self) -> None:
        if self.family == "lstm":
            return
        if not self.is_causal and self.ngram_order > 1:
            raise UserError("--model.ngram-order is for a GPT.")
        if self.family == "t5" and self.positions == "learned":
            raise UserError("T5's output may be longer than its context, so --model.positions cannot be learned.")
        if self.positions == "relative" and self.relative_distance <= self.relative_buckets // 2:
            raise UserError("--model.relative-distance must be more than half of --model.relative-buckets.")
        if self.width % self.heads and not self.head_size:
            raise UserError(f"--model.heads {self.heads} must divide --model.width {self.width}.")
        if self.heads % (self.kv_heads or self.heads):
            raise UserError(f"--model.kv-heads {self.kv_heads} must divide --model.heads {self.heads}.")
        if self.positions == "rotary" and self.head_width % 2:
            raise UserError(f"Rotary positions need an even --model.width / --model.heads, not {self.head_width}.")


@dataclass(frozen=True)
class OptimizerConfig:
    """The optimizer and its schedule."""

    name: Part = setting("muon", "muon, adamw, sgd, or module:Name.")
    learning_rate: float = setting(0.02, "Peak rate. Default: chosen for the optimizer and the model.")
    adam_rate_factor: float = setting(1.0, "With muon: AdamW's rate on embeddings, head and gains, over the peak rate.")
    weight_decay: float = setting(0.0, "Decoupled decay of matrices, multiplied by the rate. Default: automatic.")
    table_decay: float = setting(0.0, "With muon: the same for the embedding and output tables.")
    momentum: float = setting(0.9, "Momentum of Muon and SGD; AdamW's beta 1.", high=0.9999)
    beta2: float = setting(0.95, "AdamW's beta 2.", high=0.999999)
    clip: float = setting(1.0, "Largest global gradient norm; 0 is off.")
    schedule: Literal["wsd", "cosine", "stairs"] = setting("wsd", "Warm-up/stable/decay, cosine, or equal factors.")
    stairs: int = setting(3, "With stairs: how many times the rate falls, by one factor, to the final rate.", low=1)
    warmup: float = setting(0.02, "Share of the steps spent warming up.", high=1)
    decay: float = setting(0.7, "With wsd or stairs: share of the steps spent in decay.", high=1)
    final_rate: float = setting(0.0, "Where the schedule ends, as a share of the peak rate.", high=1)
    average: float = setting(
        0.0, "Decay of a moving average of the weights, used in evaluation; 0 is off.", high=0.99999
    )

    def __post_init__(self) -> None:
        if self.schedule == "stairs" and not self.final_rate:
            raise UserError("--optimizer.schedule stairs needs an --optimizer.final-rate above 0.")


@dataclass(frozen=True)
class ParallelConfig:
    """How the work is split. With none given: every device, by pmap if the model fits on one, else by a mesh."""

    data: int | None = setting(None, "Copies of the model. Default: the devices left over.", low=1, may_change=True)
    fsdp: int | None = setting(None, "Shards of both the batch and the weights.", low=1, may_change=True)
    tensor: int | None = setting(None, "Shards of the heads and the MLP.", low=1, may_change=True)
    coordinator: str | None = setting(None, "HOST:PORT of host 0, or auto on a TPU slice.", may_change=True)
    hosts: int | None = setting(None, "Processes in the run; lmjax launch sets it.", low=1, may_change=True)
    host: int | None = setting(None, "This process's number, from 0.", may_change=True)
    timeout: int = setting(60, "Seconds to wait for a late or silent host.", low=1, high=86_400, may_change=True)
    peak_tflops: float = setting(0.0, "A device's peak, for MFU. Default: from its data sheet.", may_change=True)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.data or 1, self.fsdp or 1, self.tensor or 1


@dataclass(frozen=True)
class TrainConfig:
    # The data is compared by content when resuming, so how it is named may change.
    data: tuple[str, ...] = setting((), "Files, folders, globs, URLs or hf:NAME. Default: a demo.", may_change=True)
    valid: tuple[str, ...] = setting((), "Validation text. Default: a tenth of the data.", may_change=True)
    holdout: Holdout = setting("spread", "Hold out evenly spaced parts, or the last tenth.", may_change=True)
    encoding: str = setting("utf-8", "Text encoding of the files.", may_change=True)
    text_field: str = setting("text", "The field or column that holds a record's text.", may_change=True)
    target_field: str | None = setting(None, "Train T5 on pairs, from --text-field to this. Default: none.")
    strict: bool = setting(False, "Stop at a damaged record instead of reporting it.", may_change=True)
    mix: tuple[float, ...] = setting((), "A weight for each --data path. Default: by size.", low=1e-9)
    stream: bool | None = setting(None, "Read raw text as training goes. Default: for hf: and above 128 MiB.")
    shuffle: Shuffle | None = setting(None, "How prepared shards are shuffled. Default: blocks if remote.")
    tokenizer: str = setting("char", "char, byte, word, bpe, unigram, or a tokenizer file. Default: by data size.")
    vocab_size: int | None = setting(None, "Most tokens in the vocabulary. Default: by tokenizer.", low=3)
    init: str | None = setting(None, "Start from this run or published model: its weights and tokenizer.")
    steps: int = setting(1000, "Optimizer steps. Default: by data size and hardware.", low=1, high=2**31 - 1)
    minutes: float | None = setting(None, "Train for about this long, instead of --steps.", low=1e-3)
    seed: int = setting(0, "Seed of the weights, the data order and dropout.", high=2**32 - 1)
    batch: int = setting(32, "Rows in one optimizer step. Default: automatic.", low=1)
    row_length: int | None = setting(None, "Tokens in a row. Default: the context, or less with --init.", low=2)
    accumulate: int = setting(1, "Parts of a batch. Default: as many as memory needs.", low=1, may_change=True)
    objective: Part = setting(
        "causal", "causal, masked, masked-tokens, spans, pairs, or module:Name. Default: by family."
    )
    precision: Precision | None = setting(None, "Operands of matrix products. Default: by hardware.", may_change=True)
    eval_every: int = setting(250, "Steps between evaluations, each saved. Default: by cost.", low=1, may_change=True)
    keep: int = setting(1, "Latest checkpoints to keep, beside the best.", low=1, may_change=True)
    profile: int = setting(0, "Write a profiler trace of this many steps.", may_change=True)
    benchmark: tuple[str, ...] = setting((), "Tasks to score at each evaluation. Default: none.", may_change=True)
    benchmark_data: tuple[str, ...] = setting((), "Folders with their files. Default: the hub.", may_change=True)
    benchmark_limit: int | None = setting(None, "Examples of each to score. Default: all.", low=1, may_change=True)
    model: ModelConfig = dataclasses.field(default_factory=ModelConfig)
    optimizer: OptimizerConfig = dataclasses.field(default_factory=OptimizerConfig)
    parallel: ParallelConfig = dataclasses.field(default_factory=ParallelConfig)

    def __post_init__(self) -> None:
        if self.batch % self.accumulate:
            raise UserError(f"--accumulate {self.accumulate} must divide --batch {self.batch}.")
        if self.row_tokens > self.model.context:
            raise UserError(f"--row-length {self.row_length} is more than the model's context, {self.model.context}.")

    @property
    def row_tokens(self) -> int:
        return self.row_length or self.model.context

    @property
    def tokens_per_step(self) -> int:
        return self.batch * self.row_tokens
