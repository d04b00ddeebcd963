import dataclasses
import json
import math
import signal

import jax
import pytest

import lmjax
from lmjax.config.code_digest import code_digests
from lmjax.models.layers import Linear
from lmjax.runs.metrics import read_metrics
from lmjax.study.variants import Design
from lmjax.training import driver
from tests.helpers import LMJAX, TINY, TINY_FLAGS, run_lmjax, snapshot, start_until

RATE = "optimizer.learning_rate"
BASE = {**TINY, "steps": 20, "samples": False}


def losses(folder):
    return [(row["loss"], row.get("valid_loss")) for row in read_metrics(folder)]


def test_a_sweep_gives_the_losses_of_separate_runs_from_one_compile(text_file, tmp_path):
    driver.programs.cache_clear()
    report = lmjax.sweep(text_file, tmp_path / "s", grid={RATE: [0.01, 0.02]}, seeds=2, seed=5, **BASE)
    assert driver.programs.cache_info().currsize == 1
    assert [(each.name, each.settings, each.n) for each in report.results] == [
        ("learning_rate=0.01", {RATE: "0.01"}, 2),
        ("learning_rate=0.02", {RATE: "0.02"}, 2),
    ]
    optimizer = TINY["optimizer"] | {"learning_rate": 0.01}
    alone = lmjax.train(text_file, tmp_path / "a", steps=20, seed=6, **TINY | {"optimizer": optimizer})
    run = report.results[0].runs[1]
    assert losses(tmp_path / run.folder) == losses(tmp_path / "a")
    assert run.loss == pytest.approx(alone.checkpoint.valid_loss, abs=1e-12)


def test_finished_runs_are_reused_whatever_their_name_until_the_text_changes(text_file, tmp_path):
    text, out = tmp_path / "text.txt", tmp_path / "s"
    text.write_bytes(text_file.read_bytes())
    report = lmjax.sweep(text, out, variants={"a": {}, "b": {"model.positions": "rotary"}}, seeds=2, **BASE)
    assert dataclasses.astuple(report["b"].difference) == ("a", 0, 0, 0, 2)
    before = snapshot(out / "runs")
    lmjax.sweep(text_file, out, variants={"renamed": {}}, seeds=2, **BASE)
    assert snapshot(out / "runs") == before and len(list((out / "runs").iterdir())) == 2
    text.write_bytes(text_file.read_bytes().replace(b"class", b"clazz"))
    assert lmjax.sweep(text, out, seeds=2, **BASE)["baseline"].mean != report["a"].mean


def scaled(factor):
    def thin(config, x):
        return Linear(config, config.width, closes_branch=True, name="down")(jax.nn.relu(x) * factor)

    return thin


def broken(config, x):
    raise ZeroDivisionError("my mistake")


@pytest.mark.slow
def test_failed_and_diverged_runs_show_as_such_and_the_rest_go_on(text_file, tmp_path):
    variants = {
        "broken": {"model.mlp": broken},
        "hot": {RATE: 1e6},
        "one": {"model.mlp": scaled(1)},
        "two": {"model.mlp": scaled(2)},
    }
    report = lmjax.sweep(text_file, tmp_path, variants=variants, seeds=1, baseline="one", **BASE)
    assert [(each.runs[0].state, each.n) for each in report.results] == [
        ("failed", 0),
        ("diverged", 0),
        ("finished", 1),
        ("finished", 1),
    ]
    assert report["hot"].mean is None and report["two"].difference.mean != 0 and report["two"].difference.low is None
    assert report["one"].settings["model.mlp"] != report["two"].settings["model.mlp"]
    for text in (
        str(report),
        report.markdown(),
        report.latex(),
        report.html(),
        str(lmjax.report(tmp_path, samples=False)),
    ):
        assert "1 failed" in text and "1 diverged" in text and "my mistake" in text
    assert lmjax.report(report["hot"].runs[0].folder).results[0].runs[0].state == "diverged"


def test_a_plug_in_is_known_by_its_code_and_by_what_that_uses():
    def digest(source):
        exec(source, space := {"__name__": "notebook"})
        return code_digests({"model.mlp": space["part"]})["model.mlp"]

    function = "K = 2\ndef helper(x): return x * K\ndef part(config, x, bias=1): return [helper(y) + bias for y in x]\n"
    module = "import flax.linen as nn\nclass part(nn.Module):\n size: int = 3\n"
    module += " @nn.compact\n def __call__(self, x): return nn.relu(x) + 1\n"
    for source in (function, module):
        assert digest(source) == digest("# a comment\nunused = 1\n" + source)
    edits = [function.replace(*pair) for pair in (("K = 2", "K = 3"), ("x * K", "x + K"), ("bias=1", "bias=2"))]
    edits += [module.replace(*pair) for pair in (("relu", "gelu"), ("+ 1", "+ 2"), ("= 3", "= 4"))]
    assert len(set(map(digest, [function, module, *edits]))) == 8
    for value in (
        "V = nn.initializers.normal(0.5)",
        "V = optax.clip(0.5)",
        "V = argparse.Namespace(size=0.5)",
        "V = dataclasses.make_dataclass('C', ['size'], slots=True)(0.5)",
        "class V:\n @classmethod\n def size(cls): return 0.5",
    ):
        source = f"import argparse, dataclasses, optax, flax.linen as nn\n{value}\ndef part(config, x): return V"
        assert digest(source) == digest(source) != digest(source.replace("0.5", "0.25"))


def test_a_plug_in_changed_within_one_process_is_trained_anew(text_file, tmp_path):
    design = {"variants": {"mine": {"model.mlp": (part := scaled(1))}}, "seeds": 1, **BASE}
    before = lmjax.sweep(text_file, tmp_path, **design)["mine"].mean
    part.__closure__[0].cell_contents = 0
    with pytest.raises(lmjax.UserError, match="has changed"):
        lmjax.report(tmp_path, data=text_file, plugin=part)
    after = lmjax.sweep(text_file, tmp_path, **design)["mine"]
    assert after.mean != before
    assert lmjax.load(after.runs[0].folder, plugin=[scaled(1), part]).eval(
        text_file, holdout="spread"
    ).loss == pytest.approx(after.mean)


def test_budgets_in_tokens_flops_and_minutes(text_file, tmp_path):
    base = {key: value for key, value in BASE.items() if key != "steps"}
    variants = {"narrow": {}, "wide": {"model.mlp_width": 512}, "tokens": {"tokens": 2560}, "timed": {"minutes": 0.002}}
    report = lmjax.sweep(text_file, tmp_path, variants=variants, flops=2e9, seeds=1, **base)
    assert [report[name].flops for name in ("narrow", "wide")] == pytest.approx([2e9, 2e9], rel=0.03)
    assert report["wide"].tokens < report["narrow"].tokens and report["tokens"].tokens == 2560
    assert str(lmjax.sweep(text_file, tmp_path, variants=variants, flops=2e9, seeds=1, **base)) == str(report)


def test_the_tuned_rate_beats_both_its_neighbours(text_file, tmp_path):
    (result,) = lmjax.sweep(text_file, tmp_path, tune_rate=True, seeds=2, **BASE).results
    tried = {rate: loss or math.inf for rate, loss in result.rates}
    best = min(tried, key=tried.get)
    assert {best / 2, best * 2} < tried.keys() and result.runs[0].loss == tried[best]
    assert {json.loads((tmp_path / run.folder / "run.json").read_text())["settings"][RATE] for run in result.runs} == {
        best
    }


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_sweep_killed_halfway_finishes_with_the_same_table(text_file, tmp_path, number):
    out = tmp_path / "killed"
    flags = [
        "sweep",
        f"--data={text_file}",
        f"--out={out}",
        "--steps=20",
        "--no-samples",
        *TINY_FLAGS,
        "--vary",
        f"{RATE}=0.01,0.02",
    ]
    process = start_until([*LMJAX, *flags], lambda: len(list(out.glob("runs/*/metrics.jsonl"))) >= 3)
    process.send_signal(number)
    process.communicate()
    assert process.returncode and "unfinished" in str(lmjax.report(out, samples=False))
    whole = lmjax.sweep(text_file, tmp_path / "whole", grid={RATE: [0.01, 0.02]}, **BASE)
    assert run_lmjax(*flags)[0] == f"{whole}\n"
    assert (out / "report.csv").read_bytes() == (tmp_path / "whole" / "report.csv").read_bytes()


@pytest.mark.slow
def test_a_config_file_swept_by_two_hosts(text_file, tmp_path):
    (tmp_path / "s.toml").write_text(
        "steps = 20\n[sweep]\nseeds = 1\n[sweep.variants.plain]\n[sweep.variants.hot]\noptimizer.learning-rate = 1e6\n"
    )
    flags = ["sweep", f"--data={text_file}", "--out=s", "--config=s.toml", "--json", "--no-samples", *TINY_FLAGS]
    plain, hot = json.loads(run_lmjax("launch", "local", "--", "lmjax", *flags, cwd=tmp_path)[0])["variants"]
    assert plain["mean"] == pytest.approx(
        lmjax.sweep(text_file, tmp_path / "one", seeds=1, **BASE)["baseline"].mean, abs=0.02
    )
    assert hot["runs"][0]["state"] == "diverged"


@pytest.mark.parametrize(
    ("design", "message"),
    [
        ({"variants": {"a": {}, "b": {"model": {"widht": 8}}}}, "Did you mean model.width"),
        ({"grid": {"model.layres": [1, 2]}}, "Did you mean model.layers"),
        ({"grid": {"model.positions": ["rotary", "rotery"]}}, "Did you mean rotary"),
        ({"grid": {"optimizer.name": ["muon", "adam"]}}, "Did you mean adamw"),
        ({"grid": {"model.heads": [2, 3]}}, "heads=3.*must divide"),
        ({"grid": {"seed": [1, 2]}}, "--seeds"),
        ({"grid": {RATE: "0.01..0.1"}}, "--random"),
        ({"grid": {RATE: 0.1}}, "list of values"),
        ({"grid": {"steps": range(1, 500), "batch": range(1, 500)}}, "more than 10,000"),
        ({"variants": {"a": {"steps": 5, "flops": 1e9}}}, "one budget"),
        ({"tokens": 1000}, "one budget"),
        ({"baseline": "nobody"}, "not a variant"),
        ({"seeds": 0}, "--seeds"),
        ({"grid": {"holdout": ["spread", "tail"]}}, "one --valid"),
    ],
)
def test_mistakes_are_refused_before_any_run(text_file, tmp_path, design, message):
    with pytest.raises(lmjax.UserError, match=message):
        lmjax.sweep(text_file, tmp_path, **BASE, **design)
    assert not snapshot(tmp_path)


def test_a_longer_random_search_extends_a_shorter_one():
    grid = {RATE: "1e-4..1", "model": {"mlp": ["gelu", "relu2"], "layers": "1..8"}}
    few, many = (Design(grid=grid, random=count).expand({}) for count in (5, 400))
    assert list(few.items()) == list(many.items())[:5] and len(many) == 400
    assert 160 < sum(each[RATE] < 1e-2 for each in many.values()) < 240
    assert {each["model.layers"] for each in many.values()} == set(range(1, 9))
    assert Design(variants={"a": {"model.window": None}}).expand({"model.window": 4}) == {"a": {}}
