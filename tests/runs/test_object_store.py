import json

import pytest

from tests.helpers import TINY_FLAGS, run_lmjax
from tests.runs.object_store import BUCKET, object_store


@pytest.mark.slow
def test_two_hosts_save_to_an_object_store_and_one_resumes(text_file):
    run = f"gs://{BUCKET}/run"
    train = "train", "--data", text_file, "--out", run, "--steps=30", "--eval-every=10", "--keep=2", "--json", "--quiet"
    train += "--precision=float32", *TINY_FLAGS
    with object_store() as (objects, env):
        first = json.loads(run_lmjax("launch", "local", "--", "lmjax", *train, "--parallel.fsdp=2", env=env)[0])
        assert {name.split("/")[2] for name in objects if name.count("/") > 2} == {"20", "30"}
        assert any("ocdbt.process_1" in name for name in objects) and "run/loss.png" in objects

        del objects["run/checkpoints/30/commit_success.txt"]  # as if the save had been cut short
        assert "best, latest, 20." in run_lmjax("predict", f"{run}@30", "a", env=env, status=2)[1]
        assert json.loads(run_lmjax(*train, env=env)[0]) == first | {
            name: pytest.approx(first[name], rel=1e-4) for name in ("valid_loss", "valid_perplexity")
        }
        assert [json.loads(line)["step"] for line in objects["run/metrics.jsonl"][0].splitlines()] == list(range(1, 31))
