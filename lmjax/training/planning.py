"""A training step's memory, and a way to split it that fits. Nothing here allocates a model."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

from lmjax.config.schema import ParallelConfig, TrainConfig
from lmjax.config.settings import Settings
from lmjax.interface import UserError
from lmjax.models.footprint import abstract_mesh, bytes_a_device, candidate_meshes, divisors
from lmjax.models.head import chunk_tokens
from lmjax.parallel.chips import Hardware
from lmjax.training.step import Trainer

USABLE_MEMORY = 0.95


@dataclass(frozen=True)
class Memory:
    """Bytes on one device."""

    parameters: int
    optimizer: int  # the rest of the training state, with any weight average
    gradients: int
    activations: int  # an estimate, unlike the others

    @property
    def total(self) -> int:
        return self.parameters + self.optimizer + self.gradients + self.activations


def _activation_bytes(config: TrainConfig, platform: str) -> int:
    """What the backward pass keeps, by counting a block's saved arrays, and the largest passing ones."""
    model, (data, fsdp, tensor) = config.model, config.parallel.shape
    tokens = config.tokens_per_step / (data * fsdp * config.accumulate)
    size = 2 if model.precision == "bfloat16" and platform != "cpu" else 4
    fused = (
        platform != "cpu"
        and size == 2
        and model.attention in ("auto", "cudnn", "splash")
        and model.positions not in ("alibi", "relative")
    )
    hidden, layers = model.hidden_width, model.layers + (model.encoder_layers or model.layers) * (model.family == "t5")
    split = 8 * model.width + size * (6 * model.width + 2 * hidden + (not fused) * model.heads * config.row_tokens)
    block = split / tensor + 2 * size * model.width * (1 + model.token_shift)
    kept = layers * 4 * model.width / tensor + 2 * block if model.remat else (layers + 1) * block
    logits = 10 * model.vocab_size * min(tokens / tensor, chunk_tokens(model.vocab_size, platform))
    # Gathered whole for a moment, with their gradients: the output table, and one block's weights.
    gathered = (fsdp * tensor > 1) * 10 * model.width * (model.vocab_size + (4 * model.width + 2 * hidden) / tensor)
    return int(tokens * kept + logits + gathered)


def _state_bytes(config: TrainConfig, parallel: ParallelConfig) -> tuple[int, int]:
    """Of the parameters, and of the rest of the training state."""
    mesh, trainer = abstract_mesh(parallel), Trainer.of(config)
    shapes, specs = trainer.state_shapes(), trainer.state_specs(mesh)
    parameters = bytes_a_device(shapes.params, specs.params, mesh)
    return parameters, bytes_a_device(shapes, specs, mesh) - parameters


def _splits(config: TrainConfig, asked: Settings) -> Iterator[TrainConfig]:
    """Ways to take a step on one mesh, fastest first."""
    data, fsdp, _ = config.parallel.shape
    for remat in [asked["model.remat"]] if "model.remat" in asked else (False, True):
        for parts in [asked["accumulate"]] if "accumulate" in asked else divisors(config.batch // (data * fsdp)):
            yield dataclasses.replace(config, accumulate=parts, model=dataclasses.replace(config.model, remat=remat))


def _uneven(batch: int, mesh: ParallelConfig, parts: int) -> UserError:
    data, fsdp, _ = mesh.shape
    fewer = [count for count in range(1, data) if batch % (count * fsdp * parts) == 0]
    other_way = f" To keep the batch, use fewer devices, as with --parallel.data {fewer[-1]}." if fewer else ""
    return UserError(
        f"--batch {batch} must be a multiple of {data * fsdp * parts}: it is split over {data * fsdp} device(s) "
        f"(--parallel.data x --parallel.fsdp) and --accumulate {parts}.{other_way}"
    )


def place(config: TrainConfig, asked: Settings, hardware: Hardware) -> tuple[TrainConfig, Memory]:
    """Choose the mesh, accumulation and rematerialisation. None changes the result, so each start chooses anew."""
    meshes = candidate_meshes(config.model, config.parallel, hardware.devices)
    parts = asked.get("accumulate", 1)

    room = USABLE_MEMORY * hardware.memory
    tried: list[tuple[TrainConfig, Memory]] = []
    for mesh in meshes:
        parameters, optimizer = _state_bytes(config, mesh)
        # Once the weights are split at all, split them until there is room for a good batch.
        is_roomy = 2 * parameters + optimizer <= (room if mesh.shape[1:] == (1, 1) else room / 3)
        shards = mesh.shape[0] * mesh.shape[1]
        if config.batch % (shards * parts):
            if (mesh is meshes[0] and is_roomy) or (mesh is meshes[-1] and not tried):
                raise _uneven(config.batch, meshes[0], parts)
            continue
        for split in _splits(dataclasses.replace(config, parallel=mesh), asked):
            gradients = parameters * min(2, split.accumulate)  # a part's, and the sum
            memory = Memory(parameters, optimizer, gradients, _activation_bytes(split, hardware.platform))
            if is_roomy and memory.total <= room:
                return split, memory
            tried.append((split, memory))
    fitting = [pair for pair in tried if pair[1].total <= room]
    if fitting:
        return min(fitting, key=lambda pair: (pair[1].parameters, pair[0].parallel.tensor))
    return min(tried, key=lambda pair: pair[1].total)


def memory_warning(memory: Memory, hardware: Hardware) -> str | None:
    if memory.total <= USABLE_MEMORY * hardware.memory:
        return None
    return (
        f"This run is unlikely to fit: about {memory.total / 1e9:.1f} GB a device, of {hardware.memory / 1e9:.1f}. "
        "Use more devices or a smaller model, or leave --accumulate, --model.remat and --parallel.* to lmjax."
    )
