"""A choice of devices, and the three ways to run on them: one device, `pmap`, or a mesh."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
from jax.experimental import mesh_utils, multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding
from numpy.typing import NDArray

from lmjax.parallel.mesh import MESH_AXES, RULES, MaybeMesh, shard_count

PMAP_AXIS = "replicas"


@dataclass(frozen=True)
class Spread:
    mesh: Mesh

    @classmethod
    def of(cls, data: int = 1, fsdp: int = 1, tensor: int = 1) -> Self:
        shape, devices = (data, fsdp, tensor), jax.devices()[: data * fsdp * tensor]
        if devices[0].platform == "tpu" and len(devices) == jax.device_count() > data:
            return cls(Mesh(mesh_utils.create_device_mesh(shape, allow_split_physical_axes=True), MESH_AXES))
        # Tensor comes last: it talks the most, so it should stay within a host.
        return cls(Mesh(np.reshape(np.array(devices), shape), MESH_AXES))

    @property
    def uses_pmap(self) -> bool:
        return self.mesh.size == self.mesh.shape["data"] > 1

    @property
    def model_mesh(self) -> MaybeMesh:
        """What the model shards its activations over. Under pmap it sees one device."""
        return None if self.mesh.size == self.mesh.shape["data"] else self.mesh

    @property
    def batch_shards(self) -> int:
        return shard_count(self.mesh, "batch")

    def sharding(self, spec: PartitionSpec | None = None) -> Sharding:
        if self.mesh.size == 1:
            return jax.sharding.make_single_device_sharding(self.mesh.devices.item())
        return NamedSharding(self.mesh, spec or PartitionSpec())

    def placed(self, shapes: Any, specs: Any) -> Any:
        """Shapes that also say where each array lives."""
        return jax.tree.map(
            lambda x, at: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=self.sharding(at)), shapes, specs
        )

    def local_rows(self, rows: int) -> NDArray[np.int32]:
        """The rows of a batch that this host's devices read."""
        parts = self.sharding(PartitionSpec(RULES["batch"])).addressable_devices_indices_map((rows,))
        return np.unique([np.arange(rows, dtype=np.int32)[index] for index in parts.values()])

    def reader(self, rows: int) -> tuple[int, int]:
        """This host's place among the hosts that read different rows, and their number."""
        firsts: dict[int, int] = {}
        parts: Any = self.sharding(PartitionSpec(RULES["batch"])).devices_indices_map((rows,))
        for device, (part,) in parts.items():
            firsts[device.process_index] = min(part.start or 0, firsts.get(device.process_index, rows))
        distinct = sorted(set(firsts.values()))
        return distinct.index(firsts[jax.process_index()]), len(distinct)

    def feed(self, local: Any, axis: int = 0) -> Any:
        """This host's rows, along `axis`, put on the devices for a program from `pmap` or a jitted one."""
        if self.uses_pmap:
            devices = self.mesh.local_devices
            split = jax.tree.map(lambda x: x.reshape(*x.shape[:axis], len(devices), -1, *x.shape[axis + 1 :]), local)
            spec = PartitionSpec(*[None] * axis, PMAP_AXIS)
            return jax.device_put(split, NamedSharding(Mesh(np.array(devices), (PMAP_AXIS,)), spec))
        if self.mesh.size == 1:
            return jax.device_put(local, self.sharding())
        return jax.make_array_from_process_local_data(
            self.sharding(PartitionSpec(*[None] * axis, RULES["batch"])), local
        )

    def pmap(self, function: Callable[..., Any], in_axes: Any, **options: Any) -> Any:
        """Only batches have a device axis: state goes in and comes out as it is on one device."""
        devices = list(self.mesh.devices.flat)
        return jax.pmap(function, PMAP_AXIS, in_axes=in_axes, out_axes=None, devices=devices, **options)

    def for_programs(self, tree: Any) -> Any:
        """Across hosts, pmap takes and gives each host's own copy. All else, Orbax too, wants global arrays."""
        if self.uses_pmap and self.mesh.is_multi_process:
            return multihost_utils.global_array_to_host_local_array(tree, self.mesh, PartitionSpec())
        return tree

    def from_programs(self, tree: Any) -> Any:
        if self.uses_pmap and self.mesh.is_multi_process:
            return multihost_utils.host_local_array_to_global_array(tree, self.mesh, PartitionSpec())
        return tree

    def __str__(self) -> str:
        if self.model_mesh is None:
            return f"pmap over {self.mesh.size} devices" if self.uses_pmap else "one device"
        return "a mesh of " + " x ".join(f"{size} {name}" for name, size in self.mesh.shape.items())
