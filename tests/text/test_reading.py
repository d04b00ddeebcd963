import gzip
import json
import re
import unicodedata

import fsspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmjax.interface import UserError
from lmjax.text import formats, reading
from lmjax.text.demo import demo_text
from lmjax.text.reading import read_documents, read_lines
from lmjax.text.records import Reading


def compressed(kind, content):
    with fsspec.open("memory://packed", "wb", compression=kind) as file:
        file.write(content)
    return fsspec.filesystem("memory").cat("packed")


TEXT = "Příliš  žluťoučký\n\n\tkůň\u2028úpěl\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("bom.txt", TEXT.encode("utf-8-sig")),
        ("crlf.txt", TEXT.replace("\n", "\r\n").encode()),
        ("cr.txt", TEXT.replace("\n", "\r").encode()),
        ("nfd.txt", unicodedata.normalize("NFD", TEXT).encode()),
        ("my [draft] *.TXT.GZ", gzip.compress(TEXT.encode())),
        ("one.JSONL", b"\xef\xbb\xbf\r\n" + json.dumps({"text": TEXT}, ensure_ascii=False).encode() + b"\r\n\r\n"),
        ("escaped.jsonl.gz", gzip.compress(json.dumps({"text": TEXT.replace("\n", "\r\n")}).encode())),
        ("packed.jsonl.zst", compressed("zstd", json.dumps({"text": TEXT}).encode())),
        ("excel.csv", f'id,text\n1,"{TEXT}"\n,\n'.replace("\n", "\r\n").encode("utf-8-sig")),
        ("european.CSV", f'\nid;text\n1,5;"{TEXT}"'.encode()),
        ("pandas.tsv.bz2", compressed("bz2", f'id\ttext\n1\t"{TEXT}"\n'.encode())),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_as_people_save_them(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read_documents(tmp_path / name) == [TEXT]
    assert read_lines(str(tmp_path / name)) == ["Příliš  žluťoučký", "\tkůň\u2028úpěl"]


@pytest.mark.parametrize("encoding", ["cp1250", "utf-16"])
@pytest.mark.parametrize("given", ["old.txt", "."])
def test_another_encoding_is_asked_for_never_guessed(tmp_path, encoding, given):
    (tmp_path / "old.txt").write_text("kůň", encoding=encoding)
    with pytest.raises(UserError, match=r"old\.txt.*--encoding"):
        read_documents(tmp_path / given)
    assert read_documents(tmp_path / given, Reading(encoding)) == ["kůň"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("empty.txt", b"", "empty"),
        ("blank.txt", b" \n\n", "empty"),
        ("image.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "binary"),
        ("cut.txt.gz", gzip.compress(demo_text().encode())[:5000], "Cannot read"),
        ("plain.gz", b"not gzip", "Cannot read"),
        ("other.jsonl", b'{"body": "x", "id": 1}', "body, id.*--text-field"),
        ("other.csv", b"body,id\nx,1\n", "body, id.*--text-field"),
        ("open.csv", b'text\n"never closed\nb\n', "record 1 has a quote"),
        ("fake.parquet", b"PAR1 and no more", "Cannot read"),
        ("fake.warc", b"<html>", "not a web archive"),
        ("missing.txt", None, "no such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_named_with_the_cause(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=f"{name}.*{message}|{message}.*{name}"):
        read_documents(tmp_path / name)


def test_unusable_records_are_counted(tmp_path, caplog):
    lines = ['{"text": "a"}', "{cut", '{"text": null}', "[1]", '{"text": "\\ud800"}', '{"text": ""}', '{"text": "b"}']
    (tmp_path / "r.jsonl").write_text("\n".join(lines))
    assert read_documents(tmp_path / "r.jsonl") == ["a", "b"]
    assert re.search("record 2 is not JSON.*3 more", caplog.text) and "record 6 has no text" in caplog.text
    with pytest.raises(UserError, match=r"r\.jsonl: record 2 is not JSON.*--strict"):
        read_documents(tmp_path / "r.jsonl", Reading(strict=True))


def test_folders_and_globs_leave_out_secrets_binaries_and_runs(tmp_path, caplog):
    files = {"b.py": "b", "a/z.py": "z", "a/x.pyc": "\0", ".env": "key", ".git/HEAD": "ref", "a/__init__.py": ""}
    files |= {"runs/r/run.json": "{}", "runs/r/tokenizer.json": "{}", "runs/r/metrics.jsonl": '{"step": 1}'}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    for path in (tmp_path, tmp_path / "**" / "*.py", tmp_path / "*", tmp_path / "**" / "*"):
        assert read_documents(path) == ["z", "b"]
    assert "Skipped 2 file(s)" in caplog.text and ".env" in caplog.text


def test_text_past_the_limit_is_refused_without_unpacking_it(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAX_CHARACTERS", 2**21)
    (tmp_path / "bomb.gz").write_bytes(gzip.compress(b"a\n" * 2**22) + b"garbage that would be an error if reached")
    with pytest.raises(UserError, match=r"bomb\.gz takes the text past"):
        read_documents(tmp_path / "bomb.gz")


@given(st.text("ab e\u0301\n\r", min_size=1).filter(str.strip))
def test_the_pieces_of_a_text_file_join_up(tmp_path_factory, text):
    (path := tmp_path_factory.getbasetemp() / "pieces.txt").write_bytes(text.encode())
    assert read_documents(path, Reading(piece=3)) == [formats.normalize(text)]


def test_the_demo_text_repeats_no_paragraph():
    paragraphs = [" ".join(paragraph.split()) for paragraph in demo_text().split("\n\n")]
    assert len(set(paragraphs)) == len(paragraphs) > 1000
