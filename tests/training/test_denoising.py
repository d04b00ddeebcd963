import json

import numpy as np
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

import lmjax
from lmjax.data.batches import TokenStream
from lmjax.data.boundaries import Boundaries
from lmjax.text.demo import demo_text
from lmjax.text.marks import encode_with_masks, marks_of, with_marks
from lmjax.text.tokenizers import ByteTokenizer
from lmjax.training.denoising import Masked, Spans
from tests.helpers import on_devices, run_lmjax

TEXT = demo_text()[:20_000].encode("ascii", "ignore").decode()
SMALL = {"tokenizer": "bpe", "vocab_size": 400, "batch": 8, "quiet": True}
SIZES = {"layers": 1, "width": 32, "heads": 2, "context": 32}


def examples(kind, family, seed, time, is_held_out, rows=None):
    tokenizer = with_marks(ByteTokenizer(), family)
    config = lmjax.ModelConfig(family=family, vocab_size=tokenizer.vocab_size, marks=marks_of(tokenizer, family))
    plain = TokenStream([tokenizer.encode(TEXT)], Boundaries(10, None, 10)).batch(seed, 0, 8, time, rows)
    return (
        config.marks,
        plain,
        kind(config, is_held_out).examples(plain, lambda row: np.random.default_rng([seed, row])),
    )


@given(st.integers(0, 1000), st.integers(12, 200))
def test_masking_hides_whole_words_and_labels_its_pairs_truly(seed, time):
    marks, plain, made = examples(Masked, "bert", seed, time, True)
    for row, (inputs, targets, weights) in enumerate(zip(*made[:3], strict=True)):
        places, ids = made.extra["places"][row][weights > 0], inputs[made.segments[row] > 0].copy()
        assert sorted(places) == np.flatnonzero(ids == marks.masks[0]).tolist() and 1 <= len(places) <= 0.15 * time + 1
        ids[places] = targets[weights > 0]
        middle = ids.tolist().index(marks.last)
        assert (ids[0], ids[-1]) == (marks.first, marks.last) and made.extra["types"][row].argmax() == middle + 1
        first, second, own, other = (
            bytes(each.tolist()) for each in (ids[1:middle], ids[middle + 1 : -1], *plain.targets[[row, row ^ 1]])
        )
        assert (
            own.startswith(first + second)
            if made.extra["relation"][row] == 0
            else own.startswith(first) and second in other
        )
        split = [
            place
            for place in places
            if place + 1 not in places and bytes(ids[place : place + 2].clip(0, 255).tolist()).isalpha()
        ]
        assert not split or np.ptp(places) == len(places) - 1  # unless one word is longer than the share


@given(st.integers(0, 1000), st.integers(12, 200))
def test_corrupted_spans_put_back_give_the_text(seed, time):
    marks, plain, made = examples(Spans, "t5", seed, time, False)
    for row, text in enumerate(plain.targets):
        source, target = (
            made.extra["source"][row][made.extra["is_real"][row] > 0],
            made.targets[row][made.weights[row] > 0],
        )
        spans = {each[0]: each[1:] for each in np.split(target[:-1], np.flatnonzero(np.isin(target, marks.masks)))[1:]}
        assert np.concatenate([spans.get(token, [token]) for token in source[:-1]]).tolist() == text.tolist()
        assert sum(map(len, spans.values())) == round(0.15 * time) and source[-1] == target[-1] == marks.last
        assert made.inputs[row, : len(target)].tolist() == [marks.first, *target[:-1]]


@pytest.mark.parametrize(("kind", "family"), [(Masked, "bert"), (Spans, "t5")])
def test_a_row_does_not_depend_on_the_host_that_makes_it(kind, family):
    whole, part = (examples(kind, family, 0, 40, False, rows)[2] for rows in (None, np.arange(4, 8, dtype=np.int32)))
    assert (whole.inputs[4:] == part.inputs).all() and (whole.targets[4:] == part.targets).all()


@pytest.fixture(scope="module")
def bert(text_file, tmp_path_factory):
    return lmjax.train(text_file, tmp_path_factory.mktemp("bert"), preset="bert-tiny", steps=40, model=SIZES, **SMALL)


def test_bert_scores_fills_and_embeds_alike_alone_and_packed(bert, text_file):
    assert bert.eval(text_file, holdout="spread").loss == pytest.approx(bert.checkpoint.valid_loss)
    texts = ["A class.", "The object is " * 30, "of the"]
    alone = [bert.score(each).logprob for each in texts]
    assert [each.logprob for each in bert.score(texts)] == pytest.approx(alone, abs=1e-3)
    (fillers,), (*_, the) = bert.predict("of [MASK]", top=500), bert.score("of the", per_token=True).per_token
    assert np.log(next(each.probability for each in fillers if each.token == " the")) == pytest.approx(
        the.logprob, abs=1e-4
    )
    tokens = bert.embed(texts, level="token")
    assert [len(each) for each in tokens] == [len(bert.token_names(each)) for each in texts]
    np.testing.assert_allclose(bert.embed(texts), [each.mean(0) for each in tokens], atol=1e-4)
    np.testing.assert_allclose(bert.embed(texts[1], pooling="first"), tokens[1][0], atol=1e-4)
    assert 0 < bert.score_pairs([("A class.", "It is")])[0].probability < 1
    for refused, message in (
        (lambda: bert.generate("A"), "does not generate"),
        (lambda: bert.predict("A"), r"Put \[MASK\]"),
        (lambda: bert.score_pairs([(texts[1], "A")]), "Pair 1 has"),
        (lambda: lmjax.mix([bert], cache=10, weights=[1, 1]), "next token"),
    ):
        with pytest.raises(lmjax.UserError, match=message):
            refused()


def test_bert_from_the_command_line(bert, tmp_path):
    lines = run_lmjax("predict", bert.name, "A [MASK] is [MASK].", "--top=3", "--json")[0].splitlines()
    assert [len(json.loads(each)["candidates"]) for each in lines] == [3, 3]
    run_lmjax("embed", bert.name, "--out", tmp_path / "v.npy", stdin=b"One.\r\n\r\nTwo.")
    np.testing.assert_allclose(np.load(tmp_path / "v.npy"), bert.embed(["One.", "Two."]), atol=1e-5)
    (tmp_path / "pairs.tsv").write_bytes(b"\xef\xbb\xbfOne.\tTwo.\r\n")
    found = json.loads(run_lmjax("score", bert.name, tmp_path / "pairs.tsv", "--pairs", "--json")[0])
    assert found == pytest.approx(vars(bert.score_pairs([("One.", "Two.")])[0]))


def test_an_exported_mask_takes_the_space_before_it(bert, tmp_path):
    bert.export(tmp_path / "export")
    theirs = tokenizers.Tokenizer.from_file(str(tmp_path / "export" / "tokenizer.json"))
    theirs, text = theirs.compile() if hasattr(theirs, "compile") else theirs, "the [MASK] is here"
    own = bert.marks.framed(encode_with_masks(bert.tokenizer, text, bert.marks.masks))
    assert theirs.encode(text).ids == own[:, 0].tolist()


@pytest.mark.slow
def test_t5_learns_pairs_and_rescoring_agrees_with_decoding(tmp_path, caplog):
    random = np.random.default_rng(0)
    words = ["".join(random.choice(list("abcd"), random.integers(2, 6))) for _ in range(1500)]
    (file := tmp_path / "pairs.tsv").write_text("".join(f"{word}\t{word.upper()}\n" for word in [*words, "a" * 99]))
    settings = {"text_field": "1", "target_field": "2", "tokenizer": "byte", "batch": 32, "quiet": True}
    model = lmjax.train(
        file,
        tmp_path / "run",
        preset="t5-tiny",
        steps=300,
        model=SIZES | {"width": 64, "positions": "rotary"},
        **settings,
    )
    assert "1 of" in caplog.text and "left out" in caplog.text
    prompts = ["abc", "ddbca"]
    for beams in (1, 3):
        made = model.generate(prompts, temperature=0, beams=beams, max_new_tokens=10)
        assert [each.text for each in made] == ["ABC", "DDBCA"]
        scores = model.score_pairs([(each.prompt, each.text) for each in made])
        assert [each.logprob for each in scores] == pytest.approx([each.logprob for each in made], abs=1e-4)
    with pytest.raises(lmjax.UserError, match="Prompt 2 has 41 tokens"):
        model.generate(["a", "a" * 40])


@pytest.mark.parametrize("row_length", [None, 30])
@pytest.mark.slow
def test_packed_pairs_resume_and_are_scored_as_if_alone(tmp_path, row_length):
    random = np.random.default_rng(0)
    lines = {f"{'a' * random.integers(1, 15)}{number}\t{'b' * random.integers(1, 9)}" for number in range(60)}
    (file := tmp_path / "pairs.tsv").write_text("\n".join(sorted(lines)))
    fields = {"text_field": "1", "target_field": "2"}
    asked = {"preset": "t5-tiny", "tokenizer": "byte", "model": SIZES, "steps": 3, "batch": 4, "row_length": row_length}
    for _ in range(2):  # the second must be taken for the same run
        model = lmjax.train(file, tmp_path / "run", valid=file, quiet=True, **asked, **fields)
    assert model.run.data["train_tokens"] < 0.7 * len(lines) * model.config.row_tokens
    assert model.checkpoint.valid_loss == pytest.approx(model.eval(file, **fields).loss, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["bert-tiny", "t5-tiny"])
@on_devices(4)
def test_devices_do_not_change_the_losses(text_file, tmp_path, preset):
    found = []
    for name, parallel in {"one": {"data": 1}, "pmap": {"data": 4}, "mesh": {"fsdp": 2, "tensor": 2}}.items():
        settings = {"steps": 3, "precision": "float32", "model": SIZES | {"dropout": 0.1, "scan_layers": True}, **SMALL}
        rows = lmjax.train(text_file, f"{tmp_path}/{name}", preset=preset, parallel=parallel, **settings).metrics()
        found.append([*(row["loss"] for row in rows), rows[-1]["valid_loss"]])
    np.testing.assert_allclose(found[1:], [found[0]] * 2, atol=2e-3)
