import pytest
from hypothesis import given
from hypothesis import strategies as st

import lmjax
from lmjax.apps.channel import Channel
from lmjax.apps.correction import Flow
from lmjax.text.demo import demo_text
from tests.helpers import run_lmjax, snapshot

TRUE = "  The value of the object is re-\n\tturned;   when the\n\nfunction is called, it has a name.\n\x0c"
READ = "  Tlie value ofthe object is re-\n\ttumed ;   when the\n\nfunc tion is called, it has a narne.\n\x0c"


@pytest.fixture(scope="module")
def ngram(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ngram")
    (folder / "text.txt").write_text(" ".join(demo_text().split()), encoding="utf-8")
    return lmjax.train_ngram(folder / "text.txt", folder / "model.bin", order=4, tokenizer="bpe")


def test_substitutions_splits_and_joins_keep_the_layout(ngram):
    found = lmjax.correct(ngram, text=[READ, TRUE, ""])
    assert [each.text for each in found.pages] == [TRUE, TRUE, ""]
    assert "-\ttumed ;   when the\n" in found.pages[0].diff() and not found.pages[1].diff()
    assert "turned ;" in lmjax.correct(ngram, text=READ, spacing=False).pages[0].text


def test_confusions_are_learned_and_inputs_never_change(ngram, tmp_path):
    true = demo_text()[:6000]
    for side, text in (("ocr", true.replace("y", "}'")), ("truth", true)):
        (tmp_path / side).mkdir()
        (tmp_path / side / "1.txt").write_text(text, encoding="utf-8")
    (page := tmp_path / "page.txt").write_bytes(b"\xef\xbb\xbfIt ma}' have an}' t}'pe.\r\n")
    before, learning = snapshot(tmp_path), ["--ocr", tmp_path / "ocr", "--truth", tmp_path / "truth"]
    assert run_lmjax("correct", ngram.name, "--data", page, *learning)[0] == "It may have any type.\n"
    for out in (page, tmp_path):
        with pytest.raises(lmjax.UserError, match="must be a new file"):
            lmjax.correct(ngram, page, out)
    with pytest.raises(lmjax.UserError, match="too unlike"):
        lmjax.correct(ngram, page, ocr=page, truth=tmp_path / "truth")
    assert snapshot(tmp_path) == before
    assert Channel([("a yy", "a }'y")]).cost("y", "}'") < 7 < Channel().cost("y", "}'")


@given(st.text("ab- \n\t.", max_size=30), st.text("xyb", min_size=1, max_size=4), st.integers(0, 30))
def test_an_edit_changes_its_token_and_no_whitespace(page, text, choice):
    if (flow := Flow(page)).tokens:
        start, end = flow.tokens[choice % len(flow.tokens)]
        edited, _ = flow.edited([(start, end, text)])
        assert [each for each in edited if each.isspace()] == [each for each in page if each.isspace()]
        assert edited == page[: flow.places[start]] + text + page[flow.places[end - 1] + 1 :] or "-" in page


def test_the_real_book_loses_half_its_errors_and_its_true_text_stays(real_data, tmp_path):
    ocr, truth = (sorted((real_data / "ocr-mibio" / side).iterdir()) for side in ("ocr", "gt"))
    (tmp_path / "text.txt").write_text(
        "\n".join(Flow(each.read_text("utf-8")).text for each in truth[:149]), encoding="utf-8"
    )
    model, learning = (
        lmjax.train_ngram(tmp_path / "text.txt", order=7, tokenizer="char"),
        {"ocr": ocr[:149], "truth": truth[:149]},
    )
    found, kept = (
        lmjax.correct(model, each[149:169], references=truth[149:169], **learning).figures for each in (ocr, truth)
    )
    assert found["wer"] < found["wer_before"] / 2 and kept["wer"] < 0.005


@pytest.mark.parametrize("tokenizer", ["word", "bpe"])
def test_correct_text_that_the_model_never_saw_stays(text_file, tokenizer):
    pages = [
        "The serial SN5081 of the object is in the _table_ at #top, with 5mg of B12 and a .45 value for Mr. DeShawn.",
        "Ústřední kancelář továrny je vpravo, vchod okny v průčelní stěně, pohled na nekonečné řady budov.",
    ]
    model = lmjax.train_ngram(text_file, order=3, tokenizer=tokenizer)
    assert [each.text for each in lmjax.correct(model, text=pages).pages] == pages
