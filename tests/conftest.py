import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

import lmjax
from lmjax.text.demo import demo_text
from tests.helpers import TINY
from tests.web import serving

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    # One new compile cache for all workers and the commands they start; the user's own is left alone.
    if not hasattr(config, "workerinput"):
        cache = tempfile.TemporaryDirectory(prefix="lmjax-tests-")
        config.add_cleanup(cache.cleanup)
        os.environ["XDG_CACHE_HOME"] = cache.name


def pytest_collection_modifyitems(items):
    for item in items:
        if "real_data" in item.fixturenames:
            item.add_marker("slow")


@pytest.fixture(scope="session", autouse=True)
def tuned_process():
    from lmjax.parallel.devices import prepare_process

    prepare_process()


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("LMJAX_DATA"):
        pytest.skip("LMJAX_DATA does not name a folder of real corpora")
    return Path(os.environ["LMJAX_DATA"])


@pytest.fixture(scope="session")
def text_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "reference.txt"
    path.write_text(demo_text()[:30_000], encoding="utf-8")
    return path


@pytest.fixture
def server(tmp_path):
    """Serves `tmp_path` on loopback."""
    with serving(tmp_path) as started:
        yield started


@pytest.fixture(scope="session")
def model(text_file, tmp_path_factory):
    """A small trained run that tests read and never change."""
    return lmjax.train(text_file, tmp_path_factory.mktemp("run"), steps=120, eval_every=40, keep=2, **TINY)
