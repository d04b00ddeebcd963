import json
from collections import Counter

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lmjax
from lmjax.corpus import pipeline, stages
from lmjax.data import raw_streams, shard_streams
from lmjax.data.batches import TokenStream
from lmjax.data.boundaries import Boundaries
from lmjax.data.mixtures import Mixture
from lmjax.data.order import Order, permuted, rows_per_epoch
from lmjax.data.raw_streams import Place, RawStream
from lmjax.data.shard_streams import BlockStream, ShardStream
from lmjax.text.records import Reading
from lmjax.text.shards import Prepared
from lmjax.text.sources import Source
from lmjax.text.tokenizers import ByteTokenizer
from lmjax.text.words import WordTokenizer
from tests.web import pages, write_jsonl


def assert_same(found, expected):
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_array_equal(a, b)


@given(st.integers(8, 3000), st.integers(0, 2**32 - 1), st.integers(1, 9), st.integers(1, 5), st.integers(0, 10**9))
def test_each_epoch_is_a_permutation(tokens, seed, block_rows, group_blocks, epoch):
    rows = rows_per_epoch(tokens, 4)
    order = Order(tokens, 4, seed, epoch * rows + np.arange(rows))
    by_block = order.shuffled_by_block(block_rows, group_blocks)
    assert sorted(order.shuffled()) == sorted(by_block) == list(range(rows))
    assert len(set(by_block[: block_rows * group_blocks] // block_rows)) <= group_blocks


def test_the_shuffle_is_uniform_and_forgets_neighbours():
    from scipy.stats import chisquare

    keys = np.random.default_rng(0).integers(2**64, size=60_000, dtype=np.uint64)
    first, second = (permuted(np.full(len(keys), place), 50, keys) for place in (7, 8))
    assert chisquare(np.bincount(first * 50 + second, minlength=2500)[np.arange(2500) % 51 > 0]).pvalue > 0.001


@given(st.lists(st.floats(0.01, 1), min_size=2, max_size=4), st.integers(0, 10**6))
def test_a_mixture_keeps_its_shares_and_skips_no_row(weights, step):
    class Numbered(TokenStream):
        def rows(self, seed, numbers, context):
            return numbers[:, None] % 2**31, self.tokens[:1], False

    shares = np.divide(weights, sum(weights))
    mixture = Mixture([Numbered([np.int32([n])], Boundaries(0, None, 0)) for n in range(len(shares))], shares)
    batch = mixture.batch(0, step, 200, 1)
    for corpus, share in enumerate(shares):
        numbers = batch.inputs[batch.targets == corpus]
        assert abs(len(numbers) - 200 * share) < 3 and (np.diff(numbers) == 1).all()


@pytest.fixture
def prepared(tmp_path, monkeypatch):
    monkeypatch.setattr(stages, "CHUNK_CHARACTERS", 20_000)
    monkeypatch.setattr(pipeline, "GROUP_BYTES", 20_000)
    lmjax.prepare(write_jsonl(tmp_path / "a.jsonl", pages(200)), tmp_path / "out", tokenizer="word", workers=1)
    return Prepared.open(str(tmp_path / "out"))


@pytest.mark.parametrize("context", [7, 3000])
def test_shards_give_the_batches_of_the_same_text_in_memory(prepared, context):
    in_memory = TokenStream(list(prepared.encoded("train")), Boundaries(0, 0, 0))
    size, stream = rows_per_epoch(len(in_memory), context), ShardStream(prepared)
    for step in (0, 10**6):
        assert_same(stream.batch(1, step, size, context), in_memory.batch(1, step, size, context))
    rows = np.int32([1, 3])
    assert_same(stream.batch(1, 5, 4, context, rows), jax.tree.map(lambda x: x[rows], stream.batch(1, 5, 4, context)))


def test_remote_shards_are_read_by_block_through_dropped_connections(prepared, server, monkeypatch):
    monkeypatch.setattr(shard_streams, "BLOCK_TOKENS", 1024)
    monkeypatch.setattr(shard_streams, "GROUP_BLOCKS", 3)
    server.drop_after = lambda request: None if request % 4 else 500
    far, near = BlockStream(Prepared.find(f"{server.url}/out?key=1")), ShardStream(prepared)
    rows = rows_per_epoch(len(near), 8)
    found = [far.rows(0, numbers, 8) for numbers in np.array_split(np.arange(rows), 60)]
    far.close()
    expected = near.rows(0, np.arange(rows), 8)
    assert sorted(row for each in found for row in np.hstack(each).tolist()) == sorted(np.hstack(expected).tolist())
    assert len(server.requests) < rows / 10 and far._block.cache_info().currsize <= 9


def raw_stream(folder, sizes, tokenizer, held_out=()):
    numbers = iter(range(sum(sizes)))
    files = [[" ".join([f"d{next(numbers)}"] * 3) for _ in range(size)] for size in sizes]
    paths = [folder / f"{index}.jsonl" for index in range(len(files))]
    sources = [Source(str(p if p.exists() else write_jsonl(p, texts))) for p, texts in zip(paths, files, strict=True)]
    return RawStream(sources, Reading(), held_out, tokenizer, Boundaries.of(tokenizer, "documents"), 1)


@pytest.mark.parametrize(("sizes", "hosts"), [([40], 3), ([50, 1, 7], 4), ([30, *range(1, 17)], 2)])
def test_hosts_are_disjoint_and_cover_the_epoch(tmp_path, monkeypatch, sizes, hosts):
    monkeypatch.setattr(raw_streams, "FULL_WINDOW", 100)
    tokenizer, seen = WordTokenizer([f"d{each}" for each in range(sum(sizes))], False), Counter()
    for host in range(hosts):
        stream, own = raw_stream(tmp_path, sizes, tokenizer, ["d5 d5 d5"]), set()
        stream.assign(host, hosts)
        for step in range(1000):
            targets = stream.batch(0, step, hosts, 4, np.int32([host])).targets
            if stream.cursor(step)[1] >= Place(epoch=1) or stream._starts[stream._window_of(step) + 1][1] > Place(1):
                break
            own |= set(targets.ravel().tolist())
        seen.update(own - {tokenizer.end_id})
    assert seen == {2 + each: 1 for each in range(sum(sizes)) if each != 5}


def test_any_number_of_resumes_gives_the_same_stream(tmp_path, monkeypatch):
    monkeypatch.setattr(raw_streams, "FULL_WINDOW", 150)

    def fresh():
        corpora = [raw_stream(tmp_path / f"{len(sizes)}", sizes, ByteTokenizer()) for sizes in ([30, 2, 11], [9])]
        return Mixture(corpora, [0.7, 0.3])

    whole, resumed = fresh(), fresh()
    for step in range(90):
        if step % 7 in (2, 3):
            cursor = json.loads(json.dumps(resumed.cursor(3 * step)))
            resumed.close()
            (resumed := fresh()).seek(cursor)
        assert_same(resumed.batch(4, step, 3, 8), whole.batch(4, step, 3, 8))
    assert whole.cursor(270)[0][1].epoch >= 2
