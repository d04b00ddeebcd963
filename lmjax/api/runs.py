"""Training a run, and opening a network of any family."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lmjax.api.denoisers import BertModel, T5Model
from lmjax.api.networks import CausalModel, NetworkModel
from lmjax.config.plugins import Plugins
from lmjax.config.schema import ParallelConfig, Serving
from lmjax.config.settings import flatten, gather, group
from lmjax.files import as_path
from lmjax.parallel import hosts
from lmjax.parallel.devices import prepare_process
from lmjax.text.reading import Paths
from lmjax.text.sources import short_name
from lmjax.training.origins import Origin, SavedRun, open_origin

if TYPE_CHECKING:
    from lmjax.training.job import Job

KINDS: dict[str, type[NetworkModel]] = {"bert": BertModel, "t5": T5Model}


def load_network(name: str, plugin: Plugins, precision: Serving, parallel: ParallelConfig) -> NetworkModel:
    prepare_process()
    hosts.join(parallel)
    origin = open_origin(name, plugin)
    if isinstance(origin, SavedRun) and (warning := origin.run.changed_code(plugin)):
        logging.getLogger(__name__).warning(warning)
    return as_model(name, origin, precision, parallel)


def as_model(name: str, origin: Origin, precision: Serving, parallel: ParallelConfig) -> NetworkModel:
    return KINDS.get(origin.model_settings.get("model.family", ""), CausalModel)(name, origin, precision, parallel)  # type: ignore[abstract]


def run_and_load(make_job: "Callable[[], Job]", quiet: bool) -> NetworkModel:
    from lmjax.training.loop import run_job
    from lmjax.training.progress import Reporter

    with hosts.explained_failures():
        job = make_job()
        run_job(job, Reporter(quiet or not hosts.is_lead()))
    parts = [part for part in flatten(job.config).values() if callable(part)]
    return load_network(str(job.run.path), parts, "float32", job.config.parallel)


def train(
    data: Paths | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    preset: str | None = None,
    config: str | os.PathLike[str] | None = None,
    plugin: Plugins = (),
    quiet: bool = False,
    **settings: Any,
) -> NetworkModel:
    """Train a network in the run folder `out`, or resume it, and return its best checkpoint.

    `settings` are the flags of `lmjax train`, such as `steps=500, model={"layers": 2}`.
    """
    # Imported here, so that loading a model does not wait for Optax.
    from lmjax.api.benchmarks import with_benchmarks
    from lmjax.training.progress import Reporter
    from lmjax.training.setup import prepare_job

    asked = gather(preset, config, {"data": data, **settings})
    prepare_process()
    hosts.join(ParallelConfig(**group(asked, "parallel")))
    folder = as_path(out) if out else Path("runs", short_name(asked["data"][0]) if "data" in asked else "demo")
    model = run_and_load(lambda: with_benchmarks(prepare_job(folder, asked, plugin)), quiet)
    if not quiet and model.config.model.is_causal:
        # This also leaves the sampler in the compile cache, so that the first `generate` starts at once.
        (sample,) = model.generate(max_new_tokens=60, temperature=0.8, seed=0)
        Reporter(not hosts.is_lead()).say(f"Sample: {sample.text!r}")
    return model
