"""Every lmjax command and Python snippet of the README and the manual runs, at a small size."""

import io
import re
import shlex
import sys
from pathlib import Path

import pytest

import lmjax
from lmjax.api import runs, studies
from lmjax.cli.main import dispatch
from lmjax.config import settings
from tests.helpers import QUICK_COMPILES, ROOT, run_lmjax

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?ms)^```(\w+)\n(.*?)^```")
# These install, or are scripts: test_scripts.py and tests/study run those that need no peer.
NOT_RUN = ("make ", "source ", "pip ", "python ")
SMALL = {"steps": 4, "batch": 8, "eval_every": 4}
SIZES = {"model.layers": 1, "model.width": 32, "model.heads": 2, "model.context": 32}


def shrunk(gather):
    def small(*arguments):
        asked = settings.override(gather(*arguments), SMALL)
        is_large = asked.get("vocab_size", 0) > 1000
        return asked | ({} if "init" in asked else SIZES) | ({"vocab_size": 500} if is_large else {})

    return small


def run_command(line, monkeypatch):
    words = shlex.split(line, comments=True)
    if "|" in words:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(words[1].encode()))))
    start = words.index("lmjax")
    command, arguments = words[start + 1], words[start + 1 :]
    if command == "benchmark" and "--data" not in arguments:
        arguments += ["--data", "glue_data"]
    if command in ("finetune", "benchmark") and "--shots" not in arguments:
        arguments += ["--epochs", "1"]
    if command == "launch" and arguments[1] != "local":
        arguments.insert(2, "--dry-run")
    if "--parallel.fsdp" in arguments or arguments[:2] == ["launch", "local"]:  # they need processes of their own
        flags = [f"--{key.replace('_', '-')}={value}" for key, value in (SMALL | SIZES).items()]
        flags += ["--tokenizer=char", "--vocab-size=300", "--out", f"runs/{len(line)}"]
        run_lmjax(*arguments, *flags, env=QUICK_COMPILES | ({"JAX_NUM_CPU_DEVICES": "8"} if command == "train" else {}))
    elif command == "launch":  # which ends the process
        run_lmjax(*arguments)
    else:
        dispatch(arguments)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [each for each in PAGES if re.search(r"(?m)^lmjax |^```python", each.read_text("utf-8"))],
    ids=lambda each: each.stem,
)
def test_the_page_runs(page, inside, monkeypatch):
    monkeypatch.setattr(runs, "gather", shrunk(runs.gather))
    monkeypatch.setattr(studies, "layered", shrunk(studies.layered))
    if page.stem == "models":  # which begins with trained runs
        for seed, name in enumerate(("my", "second")):
            lmjax.train("my.txt", f"runs/{name}", seed=seed, quiet=True)
        lmjax.train_ngram("my.txt", "my.ngram", tokenizer="runs/my")
    ran, namespace = 0, {"lmjax": lmjax}
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if named := re.match(r"# (\w+\.(py|toml))", code):
            Path(named[1]).write_text(code, encoding="utf-8")
            if language == "toml":
                dispatch(["benchmark", "openai-community/gpt2", "--tasks", named[1]])
        elif language == "python":
            exec(code, namespace)
        elif language == "toml":
            Path("config.toml").write_text(code, encoding="utf-8")
            given = settings.read_toml("config.toml")
            given.pop("sweep", None)
            assert settings.layered(None, given, {})
        elif language == "sh":
            for line in code.replace("\\\n", "").splitlines():
                if not line.startswith(NOT_RUN):
                    run_command(line, monkeypatch)
        ran += 1
    assert ran == page.read_text("utf-8").count("```") / 2


@pytest.mark.parametrize("page", PAGES, ids=lambda each: each.stem)
def test_links_and_scripts_exist(page):
    text = page.read_text("utf-8")
    for target, anchor in re.findall(r"\]\(([^):#]*)(?:#([^)]*))?\)", text):
        linked = page.parent / (target or page.name)
        assert linked.exists(), target
        headings = re.findall(r"(?m)^#+ (.*)", linked.read_text("utf-8")) if anchor else []
        assert not anchor or anchor in (re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings), (
            anchor
        )
    for script in re.findall(r"python (experiments/\w+\.py)", text) + [
        f"tools/{e}.py" for e in re.findall(r"-m tools\.(\w+)", text)
    ]:
        assert (ROOT / script).exists(), script
