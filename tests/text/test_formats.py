import csv
import gzip
import io
import json
import os
import re
import zlib

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmjax.interface import UserError
from lmjax.text import records, remote
from lmjax.text.reading import read_documents
from lmjax.text.records import Reading
from tests.web import pages, write_jsonl

STRICT = Reading(strict=True)


def warc_record(kind, body, length=None, content_type="text/plain"):
    header = f"WARC/1.0\r\nWARC-Type: {kind}\r\nContent-Type: {content_type}\r\nContent-Length: {length or len(body)}"
    return header.encode() + b"\r\n\r\n" + body + b"\r\n\r\n"


def response(body, headers="Content-Type: text/html", status="200 OK"):
    reply = f"HTTP/1.1 {status}\r\n{headers}\r\n\r\n".encode() + body
    return warc_record("response", reply, content_type="application/http; msgtype=response")


@pytest.mark.parametrize(
    ("name", "documents", "damage"),
    [
        ("CC-MAIN-2026-12-head.warc.wet.gz", 262, ["264 is cut off"]),
        ("CC-MAIN-2014-10-head.warc.wet", 58, ["2 has a wrong length", "60 is cut off"]),
        ("whirlwind.warc.wet.gz", 1, []),
        ("whirlwind.warc.gz", 1, []),
    ],
)
def test_real_archives_keep_their_whole_records(real_data, caplog, name, documents, damage):
    path = real_data / "commoncrawl" / name
    assert len(read_documents(path)) == documents
    assert all(f"{name}: record {each}" in caplog.text for each in damage) and len(caplog.records) == len(damage)
    if damage:
        with pytest.raises(UserError, match=f"{name}: record {damage[0]}"):
            read_documents(path, STRICT)


def test_every_real_file_is_read(real_data):
    files = [file for folder in ("commoncrawl", "web") for file in (real_data / folder).rglob("*.*")]
    wanted = [file for file in files if not re.search(r"tfrecord|\.wat", file.name)]
    for file in wanted:
        documents = read_documents(file, Reading(text_field="text,content,contents"))
        assert not file.name.endswith("warc.gz") or not any(
            "</div>" in text or "HTTP/1.1" in text for text in documents
        )
        if file.suffix == ".parquet":
            assert len(documents) == pq.read_metadata(file).num_rows
    assert len(wanted) == 13


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_an_archive_cut_anywhere_gives_whole_records_and_says_so(tmp_path, caplog, pack):
    texts = [f"page {number}\r\n\r\nof three" for number in range(3)]
    parts = [pack(warc_record("conversion", text.encode())) for text in texts]
    path = tmp_path / ("a.wet.gz" if pack is gzip.compress else "a.wet")
    for size in range(2, len(parts[2]) - 4):
        caplog.clear()
        path.write_bytes(parts[0] + parts[1] + parts[2][:size])
        found = read_documents(path)
        assert found == [text.replace("\r", "") for text in texts[: max(2, len(found))]]
        assert len(found) == 3 or "record 3 is cut off" in caplog.text


def test_a_wrong_length_loses_no_other_record_in_silence(tmp_path, caplog):
    parts = [warc_record("conversion", word) for word in (b"two", b"three", b"four")]
    (tmp_path / "a.wet").write_bytes(b"".join([warc_record("conversion", b"one", len(parts[0]) + 40), *parts]))
    assert read_documents(tmp_path / "a.wet") == ["one", "two", "four"]
    assert "record 1 has a wrong length" in caplog.text and "record 3 is cut off" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "expected", "faults"),
    [
        ("a.tsv", 'id\ttext\n1\t"We will win.\n2\tSo there."\n', ['"We will win.', 'So there."'], 0),
        (
            "a.csv",
            'id,Text,label\n1,good,pos\nshort,neg\n3,Hello, world,\n4,"Hi" he said,x\n5,last,x',
            ["good", "last"],
            2,
        ),
        ("a.csv", "text\nHello, world\n", ["Hello, world"], 0),
        ("a.json", '\n{"text": "cut\n{"text": "whole"}\n', ["whole"], 1),
        ("a.jsonl", '{"text": "a"}\n' * 400 + '{"text": "\udcc5', ["a"] * 400, 1),
    ],
    ids=["quotes", "ragged", "one column", "first line", "half a character"],
)
def test_doubtful_rows_are_never_misread_in_silence(tmp_path, caplog, name, content, expected, faults):
    (tmp_path / name).write_bytes(content.encode(errors="surrogateescape"))
    assert read_documents(tmp_path) == expected and len(caplog.records) == faults


def test_a_header_with_no_end_is_reported(tmp_path, caplog):
    (tmp_path / "a.wet").write_bytes(warc_record("conversion", b"one") + b"WARC/1.0\r\nWARC-Type: " + b"a" * 2**20)
    assert read_documents(tmp_path / "a.wet") == ["one"] and "record 2 has a header that cannot" in caplog.text


def test_responses_give_their_main_text(tmp_path, caplog):
    html = "<html><body><nav><a href=/>Home</a></nav><main><p>Kůň &amp; vůz</p></main><script>x</script></body></html>"
    parts = [
        response(html.encode("cp1250"), "Content-Type: text/html; charset=windows-1250"),
        response(gzip.compress(html.encode()), "Content-Type: text/html; charset=utf-8\r\nContent-Encoding: gzip"),
        response(b"<meta charset=iso-8859-2>" + html.encode("iso-8859-2")),
        response(b"<p>Not found</p>", status="404 Not Found"),
        response(b"\x89PNG", "Content-Type: image/png"),
        response(b"<p>\xff</p>", "Content-Type: text/html; charset=utf-8"),
    ]
    (tmp_path / "a.warc").write_bytes(b"".join(parts))
    assert read_documents(tmp_path / "a.warc") == ["Kůň & vůz"] * 3 and "record 6 is not in the encoding" in caplog.text


# Not both tabs and newlines: in a TSV such a cell can look like several rows, and is then read as those.
CELLS = (st.text('ab,;"\t ', min_size=1) | st.text('ab,;"\n ', min_size=1)).filter(str.strip)


@given(st.lists(CELLS, min_size=1), st.sampled_from([",", ";", "\t"]))
def test_tables_give_back_what_a_spreadsheet_wrote(tmp_path_factory, texts, delimiter):
    table = io.StringIO()
    csv.writer(table, delimiter=delimiter).writerows([("id", "text", "label"), *((1, text, 2) for text in texts)])
    path = tmp_path_factory.getbasetemp() / ("table.tsv" if delimiter == "\t" else "table.csv")
    path.write_bytes(table.getvalue().encode())
    assert read_documents(path) == texts


def test_a_tsv_without_quoting_keeps_its_quotes(tmp_path):
    texts = ["plain", '"Never closed', 'said "so"', '"Hello" he said', '"all of it"']
    (tmp_path / "a.tsv").write_text("text\tlabel\n" + "".join(f"{text}\t1\n" for text in texts))
    assert read_documents(tmp_path / "a.tsv") == texts


def test_parquet_and_datasets(tmp_path, caplog):
    texts = pages(30)
    for index in range(3):
        table = pa.table({"id": range(11), "body": [*texts[10 * index : 10 * index + 10], None]})
        pq.write_table(table, tmp_path / f"train-0000{index}-of-00003.parquet", row_group_size=4)
    for path in (tmp_path, f"hf:{tmp_path}", f"hf:{tmp_path}::train"):
        assert read_documents(path, Reading(text_field="body")) == texts and "record 11 has no text" in caplog.text
        with pytest.raises(UserError, match="fields are id, body"):
            read_documents(path)
        with pytest.raises(UserError, match="'id' holds int"):
            read_documents(path, Reading(text_field="id"))
    with pytest.raises(UserError, match=r"Cannot read hf:.*train"):
        read_documents(f"hf:{tmp_path}::test")


def test_a_cut_download_of_records_keeps_the_whole_ones(tmp_path, caplog):
    texts = pages(300)
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(write_jsonl(tmp_path / "a", texts).read_bytes())[:20_000])
    whole = zlib.decompressobj(31).decompress((tmp_path / "a.jsonl.gz").read_bytes()).count(b"\n")
    assert read_documents(tmp_path / "a.jsonl.gz") == texts[:whole] and f"record {whole + 1} is cut off" in caplog.text


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("a.jsonl.gz", b'{"text": "'),
        ("a.txt.gz", b""),
        ("a.csv.gz", b"text\n"),
        ("a.wet.gz", warc_record("conversion", b"a", 2**40)),
        ("b.wet.gz", warc_record("warcinfo", b"a")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bomb_is_refused_before_its_end_is_reached(tmp_path, monkeypatch, name, start):
    monkeypatch.setattr(records, "MAX_DOCUMENT", 2**20)
    (tmp_path / name).write_bytes(gzip.compress(start + b"a" * 2**23) + b"garbage that would be an error if reached")
    with pytest.raises(UserError, match=f"{name}: record [12] .*1 MiB"):
        read_documents(tmp_path / name)


@pytest.mark.parametrize("has_ranges", [True, False])
def test_dropped_connections_are_picked_up(tmp_path, server, has_ranges):
    texts = pages(200)
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(write_jsonl(tmp_path / "a.jsonl", texts).read_bytes()))
    (tmp_path / "a.wet").write_bytes(b"".join(warc_record("conversion", text.encode()) for text in texts))
    pq.write_table(pa.table({"text": texts}), tmp_path / "a.parquet", row_group_size=50)
    server.has_ranges, server.drop_after = has_ranges, lambda request: 7001 if request % 3 else None
    for name in ("a.jsonl", "a.jsonl.gz", "a.wet", "a.parquet"):
        server.requests.clear()
        server.refusals = [503]
        assert read_documents(f"{server.url}/{name}?download=1", STRICT) == texts and len(server.requests) > 2


@pytest.mark.parametrize("name", ["missing.txt", "cut.wet", "changed.jsonl"])
def test_failed_downloads_are_errors_that_show_no_secret(tmp_path, server, monkeypatch, name):
    monkeypatch.setattr(remote, "RETRY_SECONDS", (0, 0))
    (tmp_path / "cut.wet").write_bytes(warc_record("conversion", b"page") * 20)
    (tmp_path / "changed.jsonl").write_text(f"{json.dumps({'text': 'a'})}\n" * 100)
    server.has_ranges, server.changes, server.drop_after = False, name == "changed.jsonl", lambda _: 200
    with pytest.raises(UserError, match=f"Cannot read .*{name}") as error:
        read_documents(f"{server.url.replace('//', '//me:secret@')}/{name}?token=secret")
    assert "secret" not in str(error.value)


def test_folders_and_globs_of_other_file_systems():
    folder = f"memory://{os.getpid()}"
    fsspec.filesystem("memory").pipe({f"{folder}/{name}": name.encode() for name in ("b.txt", "a.md", ".env")})
    assert read_documents(folder) == ["a.md", "b.txt"] and read_documents(f"{folder}/*.txt") == ["b.txt"]


@pytest.mark.parametrize(("content", "texts"), [("a,b\nc,d\n", ["a", "c"]), ("0,1\na,b\n", ["b"])])
def test_a_column_by_its_number_or_by_a_header_of_numbers(tmp_path, content, texts):
    (tmp_path / "table.csv").write_text(content)
    assert read_documents(tmp_path / "table.csv", Reading(text_field="1")) == texts
