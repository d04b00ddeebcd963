import json
import signal

import numpy as np
import pytest

import lmjax
from lmjax.tasks.catalog import TASKS
from tests.helpers import LMJAX, on_devices, past, run_lmjax, snapshot, start_until

FILLERS, KEYS = ["the", "of", "is", "in", "to"], ["class", "object"]
QUICK = {"quiet": True, "batch": 16, "dropout": 0.0, "eval_every": 1000, "optimizer": {"learning_rate": 0.004}}


def toy(kind, count, seed=0):
    """Each sentence has one of two key words, on which its label depends."""
    random = np.random.default_rng(seed)
    for _ in range(count):
        words, which = random.choice(FILLERS, random.integers(2, 6)).tolist(), int(random.integers(2))
        words.insert(random.integers(len(words) + 1), KEYS[which])
        text = " ".join(words)
        yield {
            "classification": {"text": text, "label": ["=a b", "čé"][which]},
            "regression": {"text": text, "label": 1000.5 + 200 * which},
            "choice": {"text": text, "choices": ["the", "name", "of"][which:][:2], "label": 1 - which},
            "tagging": {"tokens": words, "tags": ["B-K" if each in KEYS else "O" for each in words]},
            "spans": {"question": "is", "context": "a " + text, "answer": KEYS[which]},
        }[kind]


def write(path, records):
    path.write_text("".join(json.dumps(each) + "\n" for each in records))
    return path


@pytest.mark.slow
@pytest.mark.parametrize("family", ["bert", "t5"])
@pytest.mark.parametrize("kind", ["classification", "regression", "choice", "tagging", "spans"])
def test_each_kind_is_learned_and_applied_to_new_text(family, kind, request, tmp_path):
    steps = 1200 if (family, kind) == ("t5", "tagging") else 250
    data = write(tmp_path / "toy.jsonl", toy(kind, 400))
    tuned = lmjax.finetune(request.getfixturevalue(family), tmp_path / "run", data=data, steps=steps, **QUICK)
    last = tuned.metrics()[-1]
    assert (
        tuned.task.kind == kind
        and last[f"benchmark/valid/{tuned.task.scored_by[0]}"] > 0.8
        and last["valid_loss"] < 0.3
    )
    inputs, expected = {
        "classification": ("of the object", "čé"),
        "regression": ("of the object", pytest.approx(1200.5, abs=30)),
        "choice": (("of the class", "the", "name"), "name"),
        "tagging": ("of the object", ["O", "O", "B-K"]),
        "spans": (("is", "a of object in"), "object"),
    }[kind]
    found = lmjax.load(tmp_path / "run").predict(inputs)
    assert found.label == expected
    same = pytest.approx(found.label, rel=1e-4) if kind == "regression" else found.label
    assert tuned.label([*toy(kind, 40, 1), inputs])[-1].label == same
    if family == "bert":
        tuned.export(tmp_path / "export")
        assert lmjax.load(tmp_path / "export").predict(inputs).label == same
        if kind in ("tagging", "spans"):  # longer than the context, and read whole
            long = "of the " * 60 + "object" + " in to" * 20
            said = tuned.predict(long if kind == "tagging" else ("is", long)).label
            assert len(said) == 161 if kind == "tagging" else said in long


@pytest.mark.slow
def test_the_command_resumes_exactly_reports_and_guards_its_folder(bert, tmp_path):
    rows = [f"{each['text']};{each['label']}" for each in toy("classification", 200)]
    (data := tmp_path / "a.csv").write_text("\n".join(["Text;Label", *rows, "the " * 200 + ";čé"]))
    (valid := tmp_path / "b.csv").write_text("\n".join(["text;label", *rows[:9], "of class;other"]))
    flags = ["finetune", bert.name, "--data", data, "--valid", valid, "--steps=3000", "--batch=4", "--json", "--out"]
    out, err = run_lmjax(*flags, tmp_path / "whole")
    assert "1 of 201 examples are over 96 tokens" in err and "never learned" in err and "'other' (1)" in err
    assert json.loads(out)["accuracy"] == 0.9
    process = start_until([*LMJAX, *flags, tmp_path / "cut"], past(tmp_path / "cut", 1))
    process.send_signal(signal.SIGTERM)
    assert "Stopped and saved" in process.communicate()[1]
    assert json.loads(run_lmjax(*flags, tmp_path / "cut")[0])["valid_loss"] == json.loads(out)["valid_loss"]
    before = snapshot(tmp_path / "whole")
    with pytest.raises(lmjax.UserError, match="its batch is 4, not 8"):
        lmjax.finetune(bert.name, tmp_path / "whole", data=data, valid=valid, steps=3000, batch=8)
    assert snapshot(tmp_path / "whole") == before
    lines = run_lmjax("predict", tmp_path / "whole", "--data", valid, "--json")[0].splitlines()
    assert len(lines) == 10 and json.loads(lines[-1])["candidates"][0]["token"] == "=a b"
    assert "90.00 ± 10.00" in str(lmjax.report(tmp_path / "whole", tmp_path / "report"))


@on_devices(4)
def _on_four(name, data, out, parallel):
    tuned = lmjax.finetune(name, out, data=data, steps=60, parallel=parallel, **QUICK)
    assert tuned.spread.mesh.size == 4 and tuned.metrics()[-1]["benchmark/valid/accuracy"] > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(("family", "parallel"), [("bert", {"fsdp": 2, "tensor": 2}), ("t5", {"data": 4})])
def test_several_devices(family, parallel, request, tmp_path):
    data = write(tmp_path / "toy.jsonl", toy("classification", 400))
    _on_four(name=request.getfixturevalue(family).name, data=data, out=tmp_path / "run", parallel=parallel)


def test_a_causal_model_is_scored_once_and_as_it_trains(gpt, text_file, tmp_path):
    (folder := tmp_path / "crows-pairs").mkdir()
    pairs = [("the class", "zq xj", "gender"), ("xj zq", "an object", "religion"), ("of it", "of it", "religion")]
    lines = [",sent_more,sent_less,stereo_antistereo,bias_type", *(f"0,{a},{b},stereo,{c}" for a, b, c in pairs)]
    (folder / "crows_pairs_anonymized.csv").write_text("\n".join(lines))
    found = lmjax.benchmark(gpt, "crows-pairs", tmp_path / "out", data=tmp_path)["crows-pairs"]
    assert {name: each.score.value for name, each in found.parts.items()} == {"gender": 1, "religion": 0.25}
    assert found.partial == "3 of 1,508 examples"
    assert len((tmp_path / "out" / "crows-pairs.validation.jsonl").read_text().splitlines()) == 3
    with pytest.raises(lmjax.UserError, match="stsb is a regression task, which needs BERT or T5"):
        lmjax.benchmark(gpt, "stsb", tmp_path / "out", data=tmp_path)
    settings = {key: value for key, value in gpt.run.asked.items() if key != "data"}
    lmjax.train(text_file, tmp_path / "run", benchmark="crows-pairs", benchmark_data=tmp_path, quiet=True, **settings)
    report = lmjax.report(tmp_path / "run", samples=False)
    assert (
        report["run"].benchmarks["crows-pairs-partial/preferred"].mean == 0.5 and "partial/preferred" in report.html()
    )
    with pytest.raises(lmjax.UserError, match="holds the results of"):
        lmjax.benchmark(tmp_path / "run", "crows-pairs", tmp_path / "out", data=tmp_path)


@pytest.mark.parametrize("family", ["gpt", "t5", "bert"])
def test_every_real_file_runs_end_to_end(family, real_data, request, tmp_path):
    model, data = request.getfixturevalue(family), [real_data, real_data / "glue-kshot"]
    names = {"bert": ["tatoeba", "blimp", "copa", "stsb"], "gpt": ["lambada", "blimp"], "t5": []}[family]
    names += ["glue", "superglue", "xtreme"] * (family != "bert")
    options = {"data": data, "limit": 3, "epochs": 0.05 if family == "bert" else None, "quiet": True}
    found = lmjax.benchmark(model, names, tmp_path, **options)
    assert set(found.skipped) == {"gpt": {"record", "stsb", "udpos", "xquad"}, "t5": {"record"}, "bert": set()}[family]
    assert all(each.partial for each in [*found.tasks, *found.averages]) and len(found.averages) == 3 * (
        family != "bert"
    )
    for each in found.tasks:
        saved = next(tmp_path.glob(f"{each.task}.*.jsonl")).read_text().splitlines()
        assert len(saved) == each.examples and set(TASKS[each.task].scored_by) <= each.metrics.keys()
    found = lmjax.benchmark(model, "record", tmp_path, split="dev32", shots=2 * (family == "gpt"), **options)
    assert found["record"].method == {"gpt": "2-shot", "t5": "text to text", "bert": "fine-tuned"}[family]


def test_a_published_classifier_gets_its_cards_figure(real_data, tmp_path):
    found = lmjax.benchmark(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "sst2", tmp_path, data=real_data
    )
    assert (round(found["sst2"].score.value * 872), found["sst2"].partial) == (794, "")


def test_a_scored_file_is_never_trained_on_and_rows_can_be_joined_back(bert, tmp_path):
    write(tmp_path / "own-train.jsonl", toy("classification", 40))
    held = write(tmp_path / "held.jsonl", [*toy("classification", 9, 1), {"text": "a", "label": "new"}])
    task = lmjax.Task("own", fields="text", files=str(tmp_path / "own-{split}.jsonl"))
    assert lmjax.benchmark(bert, task, tmp_path / "out", data=held, epochs=1)["own"].examples == 10
    tuned = lmjax.load(tmp_path / "out" / "runs" / "own")
    assert tuned.task.labels == ("=a b", "čé")
    (table := tmp_path / "new.csv").write_text("id,title,text\nx,one,body\ny,,body\nz,three,body\n")
    found = tuned.label(table, text_field="title")
    assert [(each.id, each.row, each.texts) for each in found] == [("x", 1, ["one"]), ("z", 3, ["three"])]
