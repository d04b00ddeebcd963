"""Each published family as data: how its config maps to lmjax's settings, and what its weights are called."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lmjax.config.presets import BERT_BLOCK, GPT2_BLOCK, LLAMA_BLOCK, T5_BLOCK

NO_DEFAULT = ...
PLAIN_MLPS = {
    "gelu_new": "gelu-tanh",
    "gelu_pytorch_tanh": "gelu-tanh",
    "gelu": "gelu",
    "relu": "relu",
    "relu2": "relu2",
}
TASK_ARCHITECTURES = {
    "classification": "ForSequenceClassification",
    "regression": "ForSequenceClassification",
    "choice": "ForMultipleChoice",
    "tagging": "ForTokenClassification",
    "spans": "ForQuestionAnswering",
}


@dataclass(frozen=True)
class Family:
    architecture: str  # the class that transformers loads an export with
    prefix: str  # of the weights' names, when saved with a head
    block: Mapping[str, Any]  # lmjax's settings, but for those that `keys` give
    keys: Mapping[str, tuple[str, Any]]  # a key of theirs: the setting, and their default
    mlp: tuple[str, Mapping[str, str]]  # their key, and its values as lmjax's, their default first
    only: Mapping[str, tuple[Any, ...]]  # keys of which lmjax implements only these values
    weights: Mapping[str, str]  # a module or array of lmjax's: theirs. Several with one name are side by side there
    last_norm: str = "final_norm"  # takes up any difference in how the output is scaled
    has_transposed_kernels: bool = True
    unused_positions: int = 0
    exported: Mapping[str, Any] = field(default_factory=dict)
    classifier: tuple[str, str] = ("", "")  # their pooler and last layer, in a head that judges a whole text

    def with_head(self, kind: str | None) -> "Family":
        if kind is None:
            return self
        pooler, classes = self.classifier
        if kind == "choice" and pooler == "classifier.dense":  # RoBERTa's choices use its plain pooler
            pooler, classes = f"{self.prefix}pooler.dense", "classifier"
        classes = {"tagging": "classifier", "spans": "qa_outputs"}.get(kind, classes)
        architecture = self.architecture.replace("ForMaskedLM", TASK_ARCHITECTURES[kind])
        weights = {**self.weights, "task_head/pooler": pooler, "task_head/classes": classes}
        return dataclasses.replace(self, architecture=architecture, weights=weights)


def _blocks(ours: str, theirs: str, names: Mapping[str, str]) -> dict[str, str]:
    return {f"{ours}block_{{}}/{own}": f"{theirs}.{{}}.{other}" for own, other in names.items()}


def _attention(branch: str, theirs: str, *names: str) -> dict[str, str]:
    return {
        f"{branch}/{own}": f"{theirs}.{name}" for own, name in zip(("query", "key", "value", "out"), names, strict=True)
    }


GPT2 = Family(
    architecture="GPT2LMHeadModel",
    prefix="transformer.",
    block=GPT2_BLOCK,
    keys={
        "n_layer": ("layers", 12),
        "n_embd": ("width", 768),
        "n_head": ("heads", 12),
        "n_positions": ("context", 1024),
        "n_inner": ("mlp_width", None),
        "layer_norm_epsilon": ("norm_epsilon", 1e-5),
        "tie_word_embeddings": ("tied_head", True),
    },
    mlp=("activation_function", PLAIN_MLPS),
    only={
        "scale_attn_weights": (True,),
        "scale_attn_by_inverse_layer_idx": (False,),
        "reorder_and_upcast_attn": (False, True),
    },
    weights={
        "embedding": "transformer.wte.weight",
        "Learned_0/embedding": "transformer.wpe.weight",
        **_blocks(
            "",
            "transformer.h",
            {"attention_norm": "ln_1", "mlp_norm": "ln_2", "mlp/up": "mlp.c_fc", "mlp/down": "mlp.c_proj"}
            | _attention("attention", "attn", "c_attn", "c_attn", "c_attn", "c_proj"),
        ),
        "final_norm": "transformer.ln_f",
        "head": "lm_head.weight",
    },
    has_transposed_kernels=False,
)

LLAMA = Family(
    architecture="LlamaForCausalLM",
    prefix="model.",
    block=LLAMA_BLOCK,
    keys={
        "num_hidden_layers": ("layers", NO_DEFAULT),
        "hidden_size": ("width", NO_DEFAULT),
        "num_attention_heads": ("heads", NO_DEFAULT),
        "num_key_value_heads": ("kv_heads", None),
        "head_dim": ("head_size", None),
        "intermediate_size": ("mlp_width", NO_DEFAULT),
        "max_position_embeddings": ("context", 2048),
        "rms_norm_eps": ("norm_epsilon", 1e-6),
        "rope_theta": ("rotary_base", 10_000.0),
        "tie_word_embeddings": ("tied_head", False),
    },
    mlp=("hidden_act", {"silu": "swiglu", "gelu_pytorch_tanh": "geglu"}),
    only={
        "attention_bias": (False,),
        "mlp_bias": (False,),
        "rope_scaling": (None,),
        "rope_type": ("default",),
        "rope_interleaved": (False,),
    },
    weights={
        "embedding": "model.embed_tokens.weight",
        **_blocks(
            "",
            "model.layers",
            {"attention_norm": "input_layernorm", "mlp_norm": "post_attention_layernorm"}
            | {"mlp/up": "mlp.gate_proj", "mlp/gated": "mlp.up_proj", "mlp/down": "mlp.down_proj"}
            | _attention("attention", "self_attn", "q_proj", "k_proj", "v_proj", "o_proj"),
        ),
        "final_norm": "model.norm",
        "head": "lm_head.weight",
    },
)


def _bert(architecture: str, prefix: str, heads: Mapping[str, str], **others: Any) -> Family:
    return Family(
        architecture=architecture,
        prefix=f"{prefix}.",
        block=BERT_BLOCK,
        keys={
            "num_hidden_layers": ("layers", 12),
            "hidden_size": ("width", 768),
            "num_attention_heads": ("heads", 12),
            "intermediate_size": ("mlp_width", 3072),
            "max_position_embeddings": ("context", 512),
            "layer_norm_eps": ("norm_epsilon", 1e-12),
            "type_vocab_size": ("text_types", 2),
            "tie_word_embeddings": ("tied_head", True),
        },
        mlp=("hidden_act", {"gelu": "gelu"}),
        only={"position_embedding_type": ("absolute",), "is_decoder": (False,), "directionality": ("bidi",)},
        weights={
            "embedding": f"{prefix}.embeddings.word_embeddings.weight",
            "Learned_0/embedding": f"{prefix}.embeddings.position_embeddings.weight",
            "type_embedding": f"{prefix}.embeddings.token_type_embeddings.weight",
            "embedding_norm": f"{prefix}.embeddings.LayerNorm",
            **_blocks(
                "",
                f"{prefix}.encoder.layer",
                {"attention_norm": "attention.output.LayerNorm", "mlp_norm": "output.LayerNorm"}
                | {"mlp/up": "intermediate.dense", "mlp/down": "output.dense"}
                | _attention("attention", "attention", "self.query", "self.key", "self.value", "output.dense"),
            ),
            **heads,
        },
        last_norm="word_head/norm",
        **others,
    )


def _word_head(dense: str, norm: str, bias: str, table: str) -> dict[str, str]:
    return {"word_head/dense": dense, "word_head/norm": norm, "word_head/head_bias": bias, "word_head/head": table}


BERT = _bert(
    "BertForMaskedLM",
    "bert",
    _word_head(
        *(f"cls.predictions.{name}" for name in ("transform.dense", "transform.LayerNorm", "bias", "decoder.weight"))
    )
    | {"sentence_head/pooler": "bert.pooler.dense", "sentence_head/classes": "cls.seq_relationship"},
    classifier=("bert.pooler.dense", "classifier"),
)
ROBERTA_HEAD = _word_head("lm_head.dense", "lm_head.layer_norm", "lm_head.bias", "lm_head.decoder.weight")
ROBERTA: dict[str, Any] = {"unused_positions": 2, "classifier": ("classifier.dense", "classifier.out_proj")}

DISTILBERT = Family(
    architecture="DistilBertForMaskedLM",
    prefix="distilbert.",
    block=BERT_BLOCK | {"text_types": 0, "norm_epsilon": 1e-12, "pooler": "relu"},
    keys={
        "n_layers": ("layers", 6),
        "dim": ("width", 768),
        "n_heads": ("heads", 12),
        "hidden_dim": ("mlp_width", 3072),
        "max_position_embeddings": ("context", 512),
        "tie_word_embeddings": ("tied_head", True),
    },
    mlp=("activation", {"gelu": "gelu"}),
    only={"sinusoidal_pos_embds": (False, True)},  # the table is stored either way
    weights={
        "embedding": "distilbert.embeddings.word_embeddings.weight",
        "Learned_0/embedding": "distilbert.embeddings.position_embeddings.weight",
        "embedding_norm": "distilbert.embeddings.LayerNorm",
        **_blocks(
            "",
            "distilbert.transformer.layer",
            {
                "attention_norm": "sa_layer_norm",
                "mlp_norm": "output_layer_norm",
                "mlp/up": "ffn.lin1",
                "mlp/down": "ffn.lin2",
            }
            | _attention("attention", "attention", "q_lin", "k_lin", "v_lin", "out_lin"),
        ),
        **_word_head("vocab_transform", "vocab_layer_norm", "vocab_projector.bias", "vocab_projector.weight"),
    },
    last_norm="word_head/norm",
    classifier=("pre_classifier", "classifier"),
)


def _t5_stack(side: str, branches: Mapping[str, str]) -> dict[str, str]:
    names: dict[str, str] = {}
    last = f"layer.{len(branches)}"
    for index, (ours, theirs) in enumerate(branches.items()):
        names |= {f"{ours}_norm": f"layer.{index}.layer_norm"} | _attention(ours, f"layer.{index}.{theirs}", *"qkvo")
    names |= {"mlp_norm": f"{last}.layer_norm", "mlp/down": f"{last}.DenseReluDense.wo"}
    names |= {"mlp/up": f"{last}.DenseReluDense.wi{{gate}}", "mlp/gated": f"{last}.DenseReluDense.wi_1"}
    return _blocks(f"{side}/", f"{side}.block", names) | {
        f"{side}/Relative_0/embedding": f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias.weight",
        f"{side}/final_norm": f"{side}.final_layer_norm",
    }


T5 = Family(
    architecture="T5ForConditionalGeneration",
    prefix="",
    block=T5_BLOCK,
    keys={
        "num_layers": ("encoder_layers", 6),
        "num_decoder_layers": ("layers", None),
        "d_model": ("width", 512),
        "num_heads": ("heads", 8),
        "d_kv": ("head_size", 64),
        "d_ff": ("mlp_width", 2048),
        "n_positions": ("context", 512),
        "layer_norm_epsilon": ("norm_epsilon", 1e-6),
        "relative_attention_num_buckets": ("relative_buckets", 32),
        "relative_attention_max_distance": ("relative_distance", 128),
        "tie_word_embeddings": ("tied_head", True),
    },
    mlp=("feed_forward_proj", {"relu": "relu", "gated-gelu": "geglu", "gated-silu": "swiglu", "gelu": "gelu"}),
    only={"is_encoder_decoder": (True,), "is_decoder": (False,), "scale_decoder_outputs": (False, True)},
    weights={
        "embedding": "shared.weight",
        **_t5_stack("encoder", {"attention": "SelfAttention"}),
        **_t5_stack("decoder", {"attention": "SelfAttention", "cross": "EncDecAttention"}),
        "head": "lm_head.weight",
    },
    last_norm="decoder/final_norm",
    exported={"is_encoder_decoder": True},
)

FAMILIES = {
    "gpt2": GPT2,
    "llama": LLAMA,
    "bert": BERT,
    "distilbert": DISTILBERT,
    "roberta": _bert("RobertaForMaskedLM", "roberta", ROBERTA_HEAD, **ROBERTA),
    "xlm-roberta": _bert("XLMRobertaForMaskedLM", "roberta", ROBERTA_HEAD, **ROBERTA),
    "t5": T5,
}

VIT = Family(
    architecture="ViTModel",
    prefix="vit.",
    block=BERT_BLOCK | {"norm_position": "pre"},
    keys={
        "num_hidden_layers": ("layers", 12),
        "hidden_size": ("width", 768),
        "num_attention_heads": ("heads", 12),
        "intermediate_size": ("mlp_width", 3072),
        "layer_norm_eps": ("norm_epsilon", 1e-12),
        "image_size": ("image_size", 224),
        "patch_size": ("patch_size", 16),
    },
    mlp=("hidden_act", {"gelu": "gelu"}),
    only={"qkv_bias": (True,), "num_channels": (3,), "encoder_stride": (16, 32)},
    weights={
        "first": "vit.embeddings.cls_token",
        "patches": "vit.embeddings.patch_embeddings.projection",
        "Learned_0/embedding": "vit.embeddings.position_embeddings",
        **_blocks(
            "",
            "vit.encoder.layer",
            {"attention_norm": "layernorm_before", "mlp_norm": "layernorm_after"}
            | {"mlp/up": "intermediate.dense", "mlp/down": "output.dense"}
            | _attention(
                "attention", "attention", "attention.query", "attention.key", "attention.value", "output.dense"
            ),
        ),
        "final_norm": "vit.layernorm",
    },
    last_norm="",
)
