"""Splash attention, the TPU's fused kernel. Elsewhere it runs in interpret mode, which is only good for checking."""

import math

import jax
from jax.experimental.pallas.ops.tpu import splash_attention as splash
from jaxtyping import Array, Float, Int

LARGEST_BLOCK = 512


def splash_attention(
    query: Float[Array, "batch heads time head"],
    key: Float[Array, "batch kv_heads time head"],
    value: Float[Array, "batch kv_heads time head"],
    segments: Int[Array, "batch time"] | None,
    window: int | None,
) -> Float[Array, "batch heads time head"]:
    """The queries are already scaled. Blocks that the mask hides are skipped."""
    _, heads, time, _ = query.shape
    visible = splash.LocalMask((time, time), (window - 1, 0), 0) if window else splash.CausalMask((time, time))
    size = math.gcd(time, LARGEST_BLOCK)
    blocks = splash.BlockSizes(size, size, block_q_dkv=size, block_kv_dkv=size, block_q_dq=size, block_kv_dq=size)
    kernel = splash.make_splash_mha_single_device(
        splash.MultiHeadMask([visible] * heads), block_sizes=blocks, interpret=jax.default_backend() != "tpu"
    )
    return jax.vmap(kernel)(query, key, value, None if segments is None else splash.SegmentIds(segments, segments))
