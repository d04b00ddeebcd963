import csv
import io
import shutil

import ptb
import ptb_data
import ptb_rows
import pytest
import treebank

from lmjax.config.settings import flatten
from lmjax.interface import UserError
from lmjax.models.networks import count_params, param_shapes
from lmjax.runs.folder import configure
from lmjax.study.tables import Table


def test_altered_data_is_refused_by_name(tmp_path, monkeypatch):
    monkeypatch.delenv("LMJAX_DATA", raising=False)
    (given := tmp_path / "given").mkdir()
    ptb_data.checked_files(given)
    monkeypatch.setenv("LMJAX_DATA", str(given))
    (given / "ptb.test.txt").write_bytes(treebank.penn["test"].replace(" \n", "\r\n").encode("utf-8-sig"))
    ptb_data.checked_files(tmp_path)
    for old, new, fault in [(" the ", " a ", "words differ"), (" the ", " ", "73,759 tokens")]:
        (given / "ptb.valid.txt").write_text(treebank.penn["valid"].replace(old, new, 1))
        with pytest.raises(UserError, match=f"ptb.valid.txt is not Mikolov's.*{fault}"):
            ptb_data.checked_files(tmp_path)
    shutil.rmtree(given)
    with pytest.raises(UserError, match=r"ptb\.train\.txt: no such file"):
        ptb_data.checked_files(tmp_path)


def test_the_ngram_rows_are_the_published_ones_and_an_interrupted_table_goes_on(tmp_path, monkeypatch):
    run, ran = ptb.Experiment.run, []

    def interrupted(self, row):
        ran.append(row.key)
        if ran == ["gt3", "gt5", "kn3"]:
            raise KeyboardInterrupt
        run(self, row)

    def table():
        return {row["Model"]: row for row in csv.DictReader(io.StringIO((tmp_path / "ptb.csv").read_text("utf-8")))}

    monkeypatch.setattr(ptb.Experiment, "run", interrupted)
    keys = ("gt3", "gt5", "kn3", "kn5", "kn5-cache")
    with pytest.raises(KeyboardInterrupt):
        ptb.main(rows=keys, out=tmp_path)
    assert table()["Kneser–Ney 3-gram"]["Test"] == "not run"
    ptb.main(rows=keys, out=tmp_path)
    assert ran == ["gt3", "gt5", "kn3", *keys[2:]] and table()["LSTM large"]["Test"] == "not run"
    for row in map(ptb_rows.ROWS.get, keys):
        tolerance = {"abs": 0.1} if row.key in ("kn3", "kn5") else {"rel": 0.02}
        assert float(table()[row.name]["Test"]) == pytest.approx(row.published, **tolerance)


def test_every_recipe_is_valid_and_the_lstms_have_zaremba_s_sizes():
    models = {row.key: configure(flatten(row.settings), 10_000, "float32").model for row in ptb_rows.NETWORKS}
    sizes = [count_params(param_shapes(models[f"lstm-{size}"])) / 1e6 for size in ("small", "medium", "large")]
    assert sizes == pytest.approx([4.7, 20, 66], rel=0.02)


def test_cells_stay_text():
    table = Table(["name", "loss"], [["=A1|<b>*x*\n", "-1.5"], ["[50%_{\\}~", "2"]])
    assert list(csv.reader(io.StringIO(table.csv())))[1] == ["'=A1|<b>*x*\n", "-1.5"]
    assert r"| =A1\|\<b\>\*x\* | -1.5 |" in table.markdown()
    assert r"{}[50\%\_\{\textbackslash{}\}\textasciitilde{} & 2 \\" in table.latex()
