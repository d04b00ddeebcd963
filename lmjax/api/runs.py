"""Training a run, and opening a network of any family."""

import logging
import os
from pathlib import Path
from typing import Any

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
    from lmjax.training.loop import run_job
    from lmjax.training.progress import Reporter
    from lmjax.training.setup import prepare_job

    asked = gather(preset, config, {"data": data, **settings})
    prepare_process()
    hosts.join(ParallelConfig(**group(asked, "parallel")))
    folder = as_path(out) if out else Path("runs", short_name(asked["data"][0]) if "data" in asked else "demo")
    reporter = Reporter(quiet or not hosts.is_lead())
    with hosts.explained_failures():
        job = with_benchmarks(prepare_job(folder, asked, plugin))
        run_job(job, reporter)
    parts = [part for part in flatten(job.config).values() if callable(part)]
    model = load_network(str(folder), parts, "float32", job.config.parallel)
    if not quiet and job.config.model.is_causal:
        # This also leaves the sampler in the compile cache, so that the first `generate` starts at once.
        reporter.say(f"Sample: {model.generate(max_new_tokens=60, temperature=0.8, seed=0)[0].text!r}")
    return model
