import json
import math
import shutil
import struct

import jax
import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

import lmjax
from lmjax.config.settings import to_config
from lmjax.files import locked
from lmjax.runs.checkpoints import list_checkpoints
from lmjax.training import recipe
from lmjax.training.driver import Driver
from tests.helpers import TINY, TINY_MODEL, snapshot


def test_a_run_folder_is_the_whole_record(model, text_file, tmp_path):
    rows = model.metrics()
    assert [row["step"] for row in rows] == list(range(1, 121))
    assert [row["step"] for row in rows if "valid_loss" in row] == [40, 80, 120]
    assert (
        rows[0]["loss"] == pytest.approx(math.log(model.tokenizer.vocab_size), abs=1e-4)
        and rows[-1]["valid_loss"] < 2.6
    )
    assert (model.run.path / "loss.png").read_bytes().startswith(b"\x89PNG")

    (events,) = (model.run.path / "tensorboard").iterdir()
    content, losses = events.read_bytes(), []
    while content:
        (size,) = struct.unpack_from("<Q", content)
        losses += [x.simple_value for x in Event.FromString(content[12 : 12 + size]).summary.value if x.tag == "loss"]
        content = content[16 + size :]
    assert losses == [row["loss"] for row in rows]

    moved = shutil.copytree(model.run.path, tmp_path / "moved @ home")
    assert lmjax.load(moved).eval(text_file, holdout="spread").loss == pytest.approx(rows[-1]["valid_loss"], abs=1e-9)
    assert lmjax.load(f"{moved}@80").eval(text_file, holdout="spread").loss == pytest.approx(rows[79]["valid_loss"])
    with pytest.raises(lmjax.UserError, match="best, latest, 80, 120"):
        lmjax.load(f"{moved}@40")


def test_the_best_checkpoint_outlives_overfitting(text_file, tmp_path):
    (tmp_path / "short.txt").write_bytes(text_file.read_bytes()[:700].decode(errors="ignore").encode())
    best = lmjax.train(tmp_path / "short.txt", tmp_path / "run", steps=400, eval_every=40, **TINY)
    evaluated = {row["step"]: row["valid_loss"] for row in best.metrics() if "valid_loss" in row}
    assert best.checkpoint.step == min(evaluated, key=evaluated.get) < 400
    assert [each.step for each in list_checkpoints(tmp_path / "run")] == [best.checkpoint.step, 400]
    assert lmjax.load(f"{tmp_path}/run@latest").checkpoint.step == 400


def test_a_different_config_never_touches_a_run(model, text_file, tmp_path):
    run = shutil.copytree(model.run.path, tmp_path / "run")
    before = snapshot(run)
    (tmp_path / "other.txt").write_bytes(text_file.read_bytes() + b"more")
    same = {"data": text_file, "out": run, "steps": 120, **TINY}
    for changes, message in [
        ({"seed": 1}, "--seed is 0 there and 1 here"),
        ({"steps": 200}, "--steps"),
        ({"steps": None}, "--steps is 120 there and not given"),
        ({"model": TINY_MODEL | {"mlp": "gelu"}}, "--model.mlp"),
        ({"data": tmp_path / "other.txt"}, "text is different"),
        ({"holdout": "tail"}, "text is different"),
        ({"out": tmp_path}, "not a run folder"),
    ]:
        with pytest.raises(lmjax.UserError, match=message):
            lmjax.train(**same | changes)
    with locked(run), pytest.raises(lmjax.UserError, match="Another process"):
        lmjax.train(**same)
    assert (
        lmjax.train(**same | {"data": shutil.copy(text_file, tmp_path / "renamed.txt"), "seed": 0}).checkpoint.step
        == 120
    )
    assert snapshot(run) == before


@pytest.mark.parametrize("poison", [np.nan, 1e4])
def test_a_diverged_run_keeps_its_last_good_checkpoint(text_file, tmp_path, monkeypatch, poison):
    advance = Driver.advance

    def poisoned(self, state, count):
        if state.step == 20:
            state = state._replace(params=state.params | {"head": state.params["head"] * poison})
        return advance(self, state, count)

    monkeypatch.setattr(Driver, "advance", poisoned)
    with pytest.raises(lmjax.UserError, match=r"diverged at step 21.*step 20, is kept.*learning-rate"):
        lmjax.train(text_file, tmp_path, steps=40, eval_every=10, **TINY)
    kept = lmjax.load(f"{tmp_path}@latest")
    assert kept.checkpoint.step == 20 == len(kept.metrics()) and math.isfinite(kept.score("The").logprob)


def test_one_program_serves_every_epoch_seed_rate_and_prompt(model, text_file, tmp_path, caplog):
    lmjax.train(text_file, tmp_path / "first", steps=3, **TINY).generate("a", max_new_tokens=3)
    settings = TINY | {"optimizer": {"weight_decay": 0.1, "learning_rate": 0.01}}
    with jax.log_compiles(), caplog.at_level("WARNING", "jax"):
        other = lmjax.train(text_file, tmp_path / "other", steps=333, eval_every=101, seed=5, **settings)
        for prompt in ("", "a longer prompt", "x" * 100):
            other.generate(prompt, max_new_tokens=len(prompt) + 300, top_k=3, top_p=0.5, temperature=2)
        assert "Compiling" not in caplog.text
        other.generate(samples=7)
        assert "Compiling" in caplog.text
    assert other.metrics()[5]["loss"] != model.metrics()[5]["loss"]


def test_minutes_become_a_recorded_step_count(text_file, tmp_path):
    first = lmjax.train(text_file, tmp_path, minutes=0.005, **TINY)
    assert json.loads((tmp_path / "run.json").read_text())["settings"]["steps"] == len(first.metrics())
    assert lmjax.train(text_file, tmp_path, minutes=0.005, **TINY).metrics() == first.metrics()


def test_init_starts_from_another_run(model, text_file, tmp_path):
    child = lmjax.train(text_file, tmp_path / "a", init=model.run.path, steps=2, batch=8, quiet=True)
    assert child.metrics()[0]["loss"] < 2.8 and child.parameters == model.parameters
    with pytest.raises(lmjax.UserError, match="another shape"):
        lmjax.train(text_file, tmp_path / "b", init=model.run.path, model={"width": 16})


@pytest.mark.parametrize("tokenizer", ["byte", "word", "bpe", "unigram"])
@pytest.mark.slow
def test_records_teach_the_model_where_to_stop(tmp_path, tokenizer):
    records = (json.dumps({"text": f"the {a} has {b} legs"}) for a in ("cat", "dog", "kůň") for b in range(60))
    (tmp_path / "r.jsonl").write_text("\n".join(records))
    trained = lmjax.train(tmp_path / "r.jsonl", tmp_path / "run", tokenizer=tokenizer, steps=150, **TINY)
    for options in ({"temperature": 0}, {"beams": 3}):
        (made,) = trained.generate("the kůň", **options)
        assert made.text.startswith(" has ") and made.text.rstrip("\n").endswith(" legs") and made.tokens < 20
    assert trained.score("the cat has 4 legs").logprob > trained.score("the cat legs 4 has").logprob + 5


def test_generated_text_rescores_to_its_log_probability_past_the_context(model):
    prompts = ["", "The", "A prompt that is longer than the context of 32"]
    for options in ({"top_k": 10, "seed": 0}, {"beams": 3, "samples": 2}):
        for made in model.generate(prompts, max_new_tokens=70, **options):
            whole, start = model.score([made.prompt + made.text, made.prompt], end=False)
            assert made.logprob == pytest.approx(whole.logprob - start.logprob, abs=2e-3) and made.tokens == 70
    best = model.predict("The", top=3)[0]
    assert math.log(best.probability) == pytest.approx(
        model.score("The" + best.token, per_token=True).per_token[3].logprob, abs=1e-4
    )


def test_seeds_repeat_and_samples_differ(model):
    first, again, other = (model.generate("The", samples=2, max_new_tokens=40, seed=seed) for seed in (1, 1, 2))
    assert first == again and len({made.text for made in first + other}) == 4


def test_a_damaged_or_newer_run_is_refused(model, tmp_path):
    run = shutil.copytree(model.run.path, tmp_path / "run")
    for file in (run / "checkpoints" / "120" / "weights").rglob("d/*"):
        file.write_bytes(file.read_bytes()[:10])
    with pytest.raises(lmjax.UserError, match="damaged"):
        lmjax.load(run)
    assert jax.tree.leaves(lmjax.load(f"{run}@80").params)
    (run / "run.json").write_text(json.dumps(json.loads((run / "run.json").read_text()) | {"version": 99}))
    with pytest.raises(lmjax.UserError, match="Upgrade"):
        lmjax.load(run)


@pytest.mark.parametrize("tokens", [64, 10**4, 10**6, 10**9])
@pytest.mark.parametrize("machine", [recipe.Machine(3e11, 180, 4096, 1), recipe.Machine(4e13, 600, 16_384, 6)])
@pytest.mark.parametrize(
    "asked",
    [
        {},
        {"model.heads": 7},
        {"model.width": 100},
        {"model.kv_heads": 3},
        {"accumulate": 3},
        {"batch": 7},
        {"minutes": 0.01},
    ],
    ids=str,
)
def test_automatic_choices_fit_around_what_was_asked(tokens, machine, asked):
    chosen = recipe.choose(asked, tokens, 300, machine)
    assert asked.items() <= chosen.items() and to_config(chosen).model.context <= tokens


def test_a_raised_keep_is_remembered(model, text_file, tmp_path):
    run = shutil.copytree(model.run.path, tmp_path / "run")
    for changes in ({"keep": 5, "eval_every": 10}, {}):
        shutil.rmtree(run / "checkpoints" / "120")
        lmjax.train(text_file, run, steps=120, **TINY, **changes)
        assert [each.step for each in list_checkpoints(run)] == [80, 90, 100, 110, 120]


def test_mistakes_that_would_pass_for_results_are_refused(model, text_file, tmp_path):
    with pytest.raises(lmjax.UserError, match="--data was given no path"):
        lmjax.train([], tmp_path)
    with pytest.raises(lmjax.UserError, match="would score its training text"):
        model.eval(text_file, holdout="tail")
    with pytest.raises(lmjax.UserError, match="not a path"):
        model.eval("Some text " * 100)


def test_a_sentence_ends_at_the_newline_when_documents_have_lines(tmp_path):
    (tmp_path / "r.json").write_text("".join(json.dumps({"text": f"no. {n}\nis\nhere\n"}) + "\n" for n in range(120)))
    trained = lmjax.train(tmp_path / "r.json", tmp_path / "run", steps=100, **TINY)
    last = trained.score("is", per_token=True).per_token[-1]
    assert last.token == "\n" and last.logprob > -1
    assert trained.generate(temperature=0)[0].text.endswith("\nis\nhere\n")
