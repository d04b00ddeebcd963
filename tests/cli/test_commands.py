import json
import subprocess
import sys
import unicodedata

import pytest

import lmjax
from lmjax.cli.main import COMMANDS, dispatch
from lmjax.cli.parsing import parse
from tests.helpers import LMJAX, TINY_FLAGS, run_lmjax

ASCII_LOCALE = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}


@pytest.fixture
def lines(capsys):
    def run(*arguments):
        dispatch([*map(str, arguments), "--json"])
        return [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    return run


@pytest.mark.parametrize("command", [[], *([name] for name in COMMANDS)], ids=str)
def test_help_imports_no_jax(command):
    done = subprocess.run([sys.executable, "-X", "importtime", *LMJAX[1:], *command, "--help"], capture_output=True)
    assert done.returncode == 0 and b"usage" in done.stdout and b" jax\n" not in done.stderr


def test_the_command_line_trains_the_same_model_as_python(model, text_file, tmp_path):
    arguments = (
        "train",
        "--data",
        text_file,
        "--out",
        tmp_path,
        "--steps=120",
        "--model.qk-norm",
        "--model.no-bias",
    )
    out, err = run_lmjax(*arguments, *TINY_FLAGS, "--json", env=ASCII_LOCALE)
    assert json.loads(out)["valid_loss"] == model.checkpoint.valid_loss
    assert "1 layers, width 32" in err and "tokens/s" in err and "left" in err


def test_eval_score_predict_and_generate_equal_python(model, text_file, tmp_path, lines):
    run = model.run.path
    assert lines("eval", run, "--data", text_file, "--stride", 7) == [vars(model.eval(text_file, stride=7))]
    assert lines("eval", run, "--data", text_file, "--stride=32", f"--data={text_file}")[0]["documents"] == 2

    (tmp_path / "s.txt").write_text("The name\n\n  is bound")
    expected = model.score(["The name", "  is bound"])
    assert lines("score", run, tmp_path / "s.txt") == [
        {"text": x.text, "logprob": x.logprob, "tokens": x.tokens} for x in expected
    ]
    first = lines("score", run, tmp_path / "s.txt", "--no-end", "--per-token")[0]
    assert [part["token"] for part in first["per_token"]] == list("The name") and expected[0].tokens == 9

    assert lines("predict", run, "Th", "--top", 2) == [{"candidates": list(map(vars, model.predict("Th", top=2)))}]
    made = model.generate(["a", "The"], top_p=0.9, seed=3)
    assert lines("generate", run, "--prompt", "a", "--top-p", 0.9, "--prompt", "The", "--seed", 3) == list(
        map(vars, made)
    )


def test_an_ascii_locale_and_a_warm_cache_change_nothing(model):
    decomposed = unicodedata.normalize("NFD", "kůň")
    out, err = run_lmjax("score", model.run.path, "--json", stdin=f"\ufeff{decomposed}\r\n".encode(), env=ASCII_LOCALE)
    assert json.loads(out)["logprob"] == model.score("kůň").logprob and err == ""
    expected = model.generate("kůň", temperature=0)[0].text
    out, err = run_lmjax("generate", model.run.path, "--prompt", decomposed, "--temperature=0", env=ASCII_LOCALE)
    assert out.endswith(expected + "\n") and err == ""


def test_control_characters_stay_text(model, capsys):
    dispatch(["generate", str(model.run.path), "--prompt", "\x1b[2J", "--temperature=50", "--seed=0"])
    out = capsys.readouterr().out
    assert out.startswith(r"\x1b[2J") and not set(out) & {"\x1b", "\x07", "\r", "\x9b"}


def test_a_saved_tokenizer_encodes_decodes_and_trains_a_model(text_file, tmp_path, lines):
    file = tmp_path / "bpe.json"
    assert lines("tokenizer", "train", "--data", text_file, "--out", file, "--vocab-size", 400)[0]["vocab_size"] == 400
    (encoded,) = lines("tokenizer", "encode", file, "the kůň")
    assert lines("tokenizer", "decode", file, *encoded["ids"]) == [{"text": "the kůň"}]
    lines("train", "--data", text_file, "--out", tmp_path / "run", "--tokenizer", file, "--steps=2", *TINY_FLAGS)
    assert lines("tokenizer", "encode", tmp_path / "run", "the kůň") == [encoded]
    with pytest.raises(lmjax.UserError, match="exists and is not empty"):
        lines("tokenizer", "train", "--data", text_file, "--out", file)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no such file"),
        (b"", "empty"),
        (bytes(range(256)), "binary"),
        (b"Hi", "too short"),
        (b"a b\n" * 10, "too short"),
    ],
    ids=["missing", "empty", "binary", "two bytes", "ten lines"],
)
def test_bad_training_text_gets_a_message_and_leaves_no_folder(tmp_path, content, message):
    if content is not None:
        (tmp_path / "my.txt").write_bytes(content)
    out, err = run_lmjax("train", "--data", "my.txt", status=2, cwd=tmp_path)
    assert "my.txt" in err and message in err and out == "" and not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["trian"], "Did you mean train"),
        (["train", "--model.layer", "2"], "--model.layers"),
        (["train", "--steps", "many"], "--steps"),
        (["train", "--preset", "quick"], "char-quick"),
        (["eval", "nowhere", "--data", "x"], "nowhere does not exist"),
    ],
    ids=str,
)
def test_mistakes_exit_with_status_2(arguments, message, tmp_path):
    assert message in run_lmjax(*arguments, status=2, cwd=tmp_path)[1]


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": -1},
        {"top_p": 1.5},
        {"max_new_tokens": 0},
        {"beams": 2, "top_k": 5},
        {"beams": 2, "samples": 3},
        {"seed": -1},
    ],
    ids=str,
)
def test_bad_decoding_options_name_a_flag(model, options):
    with pytest.raises(lmjax.UserError, match=r"^--"):
        model.generate(**options)


def test_a_list_flag_may_be_repeated_in_either_spelling():
    def command(true_pages: tuple[str, ...] = (), order: tuple[int, ...] | None = None, seed: int = 0):
        return true_pages, order, seed

    flags = "--true-pages a --order=1 --seed 1 --true_pages b c --order 2 --seed 2"
    assert parse(command, "any", flags.split()) == (("a", "b", "c"), (1, 2), 2)
