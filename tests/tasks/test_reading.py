import json
import unicodedata

import pyarrow.parquet
import pytest

from lmjax import UserError
from lmjax.tasks.catalog import TASKS, find_tasks
from lmjax.tasks.examples import read_examples
from lmjax.tasks.own import infer_task
from lmjax.tasks.splits import Splits
from lmjax.text.records import table_reading
from lmjax.text.sources import Source

ROWS = [('Café, "fine"', "good"), ("two\nlines; here", "so so"), ("label", "good")]
CLEAN = 'text,label\n"Café, ""fine""",good\n"two\nlines; here",so so\nlabel,good\n'
SEMICOLONS = 'TEXT;Label\n"Café, ""fine""";good\n;\n"two\nlines; here";so so \nlabel;good\n;\n'


def read(path, content, kind=None, fields=(), label=None, choices=(), **how):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    source, how = Source(str(path)), table_reading(**how)
    task = infer_task(source, how, kind, fields, label, choices)
    return task, read_examples(task, [source], how, True)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CLEAN),
        ("a b.CSV", "\ufeff" + unicodedata.normalize("NFD", CLEAN).replace("\n", "\r\n")),
        ("a.csv", SEMICOLONS),
        ("a.csv", "Survey, 2026;\n;\n" + SEMICOLONS),
        ("a.csv", "sep=;\n" + SEMICOLONS),
        ("a.tsv", SEMICOLONS),
        ("a.txt", 'text\tlabel\n"Café, ""fine"""\tgood\n"two\nlines; here"\tso so\nlabel\tgood'),
        ("a.jsonl", "\n\n".join(json.dumps({"Text": text, "label": label}) for text, label in ROWS)),
        ("a.json", json.dumps([{"text": text, "label": label} for text, label in ROWS], indent=1)),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, name, content):
    assert [(*each.texts, each.label) for each in read(tmp_path / name, content)[1]] == ROWS


def test_what_is_unclear_names_the_option(tmp_path, caplog):
    path = tmp_path / "a.csv"
    for content, options in (
        (CLEAN.replace(",g", "~g").replace(",l", "~l").replace(",s", "~s"), {"delimiter": "~"}),
        ("made,by,me\n" + CLEAN, {"skip_rows": 1}),
    ):
        with pytest.raises(UserError, match="--delimiter and --skip-rows"):
            read(path, content)
        assert len(read(path, content, **options)[1]) == 3
    assert [each.label for each in read(path, "text;score\na;3,5\nb;4\n")[1]] == [3.5, 4]
    with pytest.raises(UserError, match="thousands or decimals"):
        read(path, "text;score\na;3,500\n")
    with pytest.raises(UserError, match="--encoding"):
        read(path, CLEAN.encode("cp1252"))
    assert read(path, "hi,yes\nho,no\n", fields=["1"], label="2")[1][0].label == "yes"
    assert len(read(path, CLEAN + "no label,\n,good\nx,y,z\n")[1]) == 3
    assert all(words in caplog.text for words in ("has no 'label'", "has no text", "wrong number of fields"))


def test_each_kind_follows_from_the_file(tmp_path):
    task, (tagged,) = read(tmp_path / "a.conll", "-DOCSTART- O\n\nJo NNP B-PER\r\nran VBD O\n\n")
    assert (task.kind, tagged.texts, tagged.label) == ("tagging", (["Jo", "ran"],), ["B-PER", "O"])
    task, found = read(tmp_path / "a.csv", "question,A,B,label\nq,1,2,1\nq,9,3,0\nq,0,y,1\n", choices=["a", "b"])
    assert task.kind == "choice" and [each.label for each in found] == [(1,), (0,), (1,)]
    with pytest.raises(UserError, match=r"record 1.*counted from 0"):
        read(tmp_path / "a.csv", "question,A,B,label\nq,x,y,2\n", choices=["a", "b"])
    record = {"question": "q", "context": "e\u0301\r\nx x", "answers": {"text": ["x"], "answer_start": [6]}}
    task, (asked,) = read(tmp_path / "a.jsonl", json.dumps(record))
    assert (task.kind, asked.label, asked.record["answer_start"]) == ("spans", ["x"], 4)


def test_a_task_in_a_few_lines_of_toml(tmp_path):
    (tmp_path / "validation.csv").write_text(CLEAN)
    (tmp_path / "mood.toml").write_text('fields = "text"\nfiles = "{split}.csv"\n')
    (task,) = find_tasks(tmp_path / "mood.toml")
    assert (task.name, len(Splits((), table_reading()).parts(task, "dev")[""])) == ("mood", 3)
    (tmp_path / "mood.toml").write_text('feilds = "text"')
    with pytest.raises(UserError, match="Did you mean fields"):
        find_tasks(tmp_path / "mood.toml")


def test_the_hubs_forms_give_the_same_examples(tmp_path):
    import datasets

    def from_hub(name, columns, **features):
        table = datasets.Dataset.from_dict(columns)
        for key, kind in features.items():
            table = table.cast_column(key, kind)
        (tmp_path / name).mkdir()
        pyarrow.parquet.write_table(table.data.table, tmp_path / name / "train.parquet")
        return read_examples(TASKS[name], [Source(f"hf:{tmp_path / name}", shard=0)], table_reading())

    pair = {"sentence1": ["a"], "sentence2": ["b"]}
    assert (
        from_hub("pawsx", pair | {"label": [1]}, label=datasets.ClassLabel(names=["0", "1"]))[0].label == "equivalent"
    )
    assert from_hub("rte", pair | {"label": [-1]}, label=datasets.ClassLabel(2))[0].label is None
    tags = datasets.List(datasets.ClassLabel(names=list(TASKS["udpos"].labels)))
    assert from_hub("udpos", {"tokens": [["a"]], "pos_tags": [[7]]}, pos_tags=tags)[0].label == ["NOUN"]
    copa = {
        "premise": ["It fell."],
        "choice1": ["I let go."],
        "choice2": ["It rose."],
        "question": ["cause"],
        "label": [0],
    }
    found = from_hub("copa", copa, label=datasets.ClassLabel(names=["choice1", "choice2"]))[0]
    assert found[:3] == (("It fell because",), (0,), ("I let go.", "it rose."))
    record = {"passage": ["p"], "query": ["@placeholder won"], "entities": [["B", "A"]], "answers": [["B"]]}
    assert from_hub("record", record)[0].options(TASKS["record"])[1] == "B won"
    multirc = {
        "paragraph": ["p"],
        "question": ["q"],
        "answer": ["a"],
        "idx": [{"paragraph": 1, "question": 2}],
        "label": [1],
    }
    assert from_hub("multirc", multirc)[0].label == "True"


SIZES = {
    "cola": (8551, 1043),
    "sst2": (67_349, 872),
    "mrpc": (3668, 408),
    "stsb": (5749, 1500),
    "qnli": (None, 5463),
    "rte": (2490, 277),
    "wnli": (635, 71),
    "mnli": (48, 48),
    "qqp": (32, 32),
    "boolq": (32, 3270),
    "cb": (32, 56),
    "copa": (32, 100),
    "multirc": (154, 4848),
    "super-rte": (32, 277),
    "wic": (32, 638),
    "wsc": (32, 104),
    "xnli": (None, 8 * 2490),
    "pawsx": (None, 7 * 2000),
    "udpos": (21_253, 9016),
    "xquad": (None, 5 * 1190),
    "tatoeba": (None, 7 * 1000),
    "lambada": (None, 5153),
    "blimp": (None, 12 * 1000),
}


@pytest.mark.parametrize("name", SIZES)
def test_the_official_files_read_whole(real_data, name, caplog):
    splits, task = Splits([str(real_data), str(real_data / "glue-kshot")], table_reading(strict=True)), TASKS[name]
    examples = [each for part in splits.parts(task, "validation").values() for each in part]
    assert (SIZES[name][0] and len(splits.training(task)), len(examples)) == SIZES[name]
    assert task.kind != "classification" or {each.label for each in examples} == set(task.labels)
    assert not caplog.text


def test_labels_that_are_unclear_or_unusual(tmp_path):
    with pytest.raises(UserError, match="number from 0 or text"):
        read(tmp_path / "a.csv", "question,A,B,label\nq,1,2,1\n", choices=["a", "b"])
    assert read(tmp_path / "a.csv", "text,score\n" + "a,0\n" * 2000 + "b,NA\nc,0.5\n")[0].kind == "regression"
    for name, content in (
        ("a.csv", "tokens,tags\nJo ran,B-PER O\n"),
        ("a.csv", """tokens,tags\n"['Jo', 'ran']","['B-PER', 'O']"\n"""),
        ("a.tsv", "tokens\ttags\nJo ran\tB-PER O\n"),
        ("a.tsv", "word\ttag\n# id = 1\nJo\tB-PER\nran\tO\n"),
    ):
        assert read(tmp_path / name, content, "tagging" if name == "a.tsv" else None)[1][0][:2] == (
            (["Jo", "ran"],),
            ["B-PER", "O"],
        )
