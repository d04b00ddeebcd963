"""A published ViT: its weights, and how it wants its pictures."""

import functools
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from numpy.typing import NDArray

from lmjax.config.schema import ModelConfig
from lmjax.config.settings import flatten, to_config
from lmjax.hub.families import VIT
from lmjax.hub.importing import Published
from lmjax.interface import UserError
from lmjax.models.vit import ViT

PROCESSOR_NAME = "preprocessor_config.json"


class PublishedVit(Published):
    families = {"vit": VIT}  # noqa: RUF012

    @property
    def side(self) -> int:
        return int(self._mapped["image_size"])

    @functools.cached_property
    def processor(self) -> dict[str, Any]:
        """Pillow's filter for resizing, and each colour's mean and deviation in values from 0 to 255."""
        given = self._files.record(PROCESSOR_NAME) or {}
        if given.get("do_center_crop") or not given.get("do_normalize", True) or not given.get("do_rescale", True):
            raise UserError(f"{self.name} wants pictures cropped, or left unscaled, which lmjax does not implement.")
        mean, deviation = (np.float32(given.get(name, 0.5)) * 255 for name in ("image_mean", "image_std"))
        return {"resample": given.get("resample", 2), "mean": mean, "deviation": deviation}

    @functools.cached_property
    def network(self) -> ViT:
        patch = self._mapped["patch_size"]
        model = {name: value for name, value in self._mapped.items() if name not in ("image_size", "patch_size")}
        config: ModelConfig = to_config(flatten({"model": model | {"context": 1 + (self.side // patch) ** 2}})).model
        return ViT(config, patch)

    def _array(self, name: str) -> NDArray[Any]:
        """The convolution as the matrix that it is, and the tables without their batch axis."""
        array = super()._array(name)
        return array.reshape(len(array), -1) if array.ndim == 4 else array[0] if array.ndim == 3 else array

    def weights(self, sharding: Any) -> Any:
        start = functools.partial(
            self.network.init, jax.random.key(0), np.zeros((1, self.side, self.side, 3), np.float32)
        )
        shapes = nn.unbox(jax.eval_shape(start)["params"])
        wanted = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), shapes)
        return self.restore(self.network.config, wanted)
