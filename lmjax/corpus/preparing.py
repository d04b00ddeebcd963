"""`lmjax.prepare`: checks what was asked, runs the pipeline, and writes the manifest last."""

import hashlib
import itertools
import json
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, get_args

import lmjax
from lmjax.config.settings import as_paths, flag
from lmjax.corpus import c4, output
from lmjax.corpus.pipeline import Pipeline
from lmjax.corpus.stages import CHUNK_CHARACTERS, EVALUATION_TABLE, Dedup, Rules
from lmjax.corpus.workers import start_workers
from lmjax.data.boundaries import record_kind
from lmjax.data.holdout import hash_limit
from lmjax.files import expanded, is_remote, replacing, write_record
from lmjax.interface import UserError
from lmjax.text import hub
from lmjax.text.reading import Paths, documents_of, no_text, read_lines, read_passages
from lmjax.text.records import Reading
from lmjax.text.shards import FORMAT_VERSION, HASHES_NAME, Prepared, token_type
from lmjax.text.sources import MANIFEST_NAME, Source, find_sources, public_name
from lmjax.text.tokenizer_files import FILE_NAME, KINDS, load_tokenizer, make_tokenizer
from lmjax.threads import cpu_cores

log = logging.getLogger(__name__)

MOST_SIZED_URLS = 200  # a request each
LARGE_CHARACTERS = 2**28
LARGE_VOCABULARY = 32_768


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _require(is_right: bool, name: str, wanted: str, value: object) -> None:
    if not is_right:
        raise UserError(f"{flag(name)} must be {wanted}, not {value!r}.")


def _absolute(source: Source) -> Source:
    """Workers on a cluster have working folders of their own."""
    if source.shard is not None or is_remote(source.location):
        return source
    return Source(str(Path(source.location).absolute()), source.named, shown=str(source))


def _evaluation_texts(paths: Sequence[str], how: Reading) -> list[str]:
    """From every field listed, and from a text file both as a whole and a line at a time."""
    texts: list[str] = []
    for path, field in itertools.product(paths, dict.fromkeys([how.text_field, *how.text_field.split(",")])):
        try:
            passages = list(read_passages(path, how._replace(text_field=field), "valid"))
        except UserError:
            if field == how.text_field:
                raise
            continue
        texts += documents_of(passages)
        texts += (line for each in passages if each.is_piece for line in each.text.split("\n") if line.strip())
    return list(dict.fromkeys(texts))


def _evaluation_table(paths: Sequence[str], how: Reading) -> tuple[Any, list[int]]:
    from lmjax.corpus import fingerprints

    table, lengths, too_short = fingerprints.evaluation_table(_evaluation_texts(paths, how))
    if too_short:
        note = "%d of the --exclude documents or lines have under %d words: too few to match on."
        log.warning(note, too_short, fingerprints.FEWEST_OVERLAP_WORDS)
    return table, lengths


def _usual_workers(sizes: Sequence[int | None]) -> int:
    """Less than a chunk is done before more processes would have started."""
    return 1 if None not in sizes and sum(filter(None, sizes)) < CHUNK_CHARACTERS else cpu_cores()


def _shard(pipeline: Pipeline, tokenizer: str, vocab_size: int | None, valid_share: float | None) -> dict[str, Any]:
    """Hold out, train the tokenizer and write the shards. Gives their part of the manifest."""
    space, hashes = pipeline.workers.space, [each for tally in pipeline.tallies for each in tally.hashes]
    limit = hash_limit(pipeline.characters, min(hashes), max(hashes), valid_share)
    if space.result("tokenizer") is None:
        if tokenizer in ("bpe", "unigram") and pipeline.characters > LARGE_CHARACTERS:
            vocab_size = vocab_size or LARGE_VOCABULARY
        sample = pipeline.sample(limit) if tokenizer in KINDS else []
        make_tokenizer(tokenizer, sample, vocab_size, expect_unknown=True).save(space.folder.parent / FILE_NAME)
        space.finish("tokenizer", True)
    made, results = load_tokenizer(space.folder.parent), pipeline.tokenize(limit)
    with replacing(space.folder.parent / HASHES_NAME, space.folder) as file:
        file.writelines(
            space.read(f"hashes-{number}")["hash"].to_numpy().astype("<u8") for number in range(len(results))
        )
    parts: dict[str, dict[str, Any]] = {}
    for part in ("train", "valid"):
        shards = [result[part] for result in results if part in result]
        parts[part] = {key: sum(shard[key] for shard in shards) for key in ("documents", "tokens")} | {"shards": shards}
    totals = {key: parts["train"][key] + parts["valid"][key] for key in ("documents", "tokens")}
    return totals | {
        "characters": pipeline.characters,
        "text_kind": record_kind(totals["documents"], sum(tally.newlines for tally in pipeline.tallies)),
        "tokenizer": {"kind": made.kind, "vocab_size": made.vocab_size, "sha256": made.fingerprint},
        "dtype": token_type(made.vocab_size).str,
        "valid_share": limit / 2**64,
        **parts,
    }


def prepare(
    data: Paths,
    out: str | os.PathLike[str],
    *,
    clean: Literal["none", "c4"] = "none",
    language: str | None = None,
    block_list: str | os.PathLike[str] | None = None,
    dedup: Dedup | None = None,
    exclude: Paths = (),
    valid_share: float | None = None,
    tokenizer: str | os.PathLike[str] = "bpe",
    vocab_size: int | None = None,
    encoding: str = "utf-8",
    text_field: str = "text",
    strict: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    quiet: bool = False,
) -> dict[str, Any]:
    """Clean, deduplicate and tokenize `data` into shards in `out`, or go on with that. Returns the manifest."""
    language, dedup = language or ("en" if clean == "c4" else "any"), dedup or ("near" if clean == "c4" else "none")
    _require(clean in ("none", "c4"), "clean", "none or c4", clean)
    _require(dedup in get_args(Dedup), "dedup", "none, exact or near", dedup)
    _require(0 <= (valid_share or 0) < 1, "valid_share", "at least 0 and below 1", valid_share)
    _require(workers is None or workers >= 1, "workers", "at least 1", workers)
    _require(not is_remote(out), "out", "a folder on a file system; copy it to a server afterwards", str(out))
    _require(bool(as_paths(data)), "data", "one path or more", data)
    if language != "any":
        c4.require_language(language)
    folder, how, tokenizer = expanded(out).absolute(), Reading(encoding, text_field, strict), str(tokenizer)
    trial = make_tokenizer(tokenizer, ["a"], vocab_size)  # a mistake is heard of now, not after the cleaning
    output.require_free(folder)

    sources = [_absolute(source) for path in as_paths(data) for source in find_sources(path)]
    local_files = [Path(source.location) for source in sources if source.shown]
    local_files += hub.local_files(as_paths(data))
    sizes = [source.size() if source.shown or len(sources) <= MOST_SIZED_URLS else None for source in sources]
    how = how.for_files(len(sources), sizes[0] if sizes else None)
    blocked = tuple(read_lines(str(block_list), Reading(encoding))) if block_list else ()
    table, lengths = _evaluation_table(as_paths(exclude), how) if exclude else (None, [])
    rules = Rules(how, clean == "c4", None if language == "any" else language, blocked, tuple(lengths), dedup)
    settings = {
        "data": _digest([[public_name(each.location) for each in sources], sizes, list(map(str, local_files))]),
        **{"clean": clean, "language": language, "dedup": dedup, "valid_share": valid_share},
        **{"encoding": encoding, "text_field": text_field, "strict": strict},
        "block_list": _digest(blocked) if blocked else None,
        "exclude": None if table is None else hashlib.sha256(table).hexdigest(),
        "tokenizer": tokenizer if tokenizer in KINDS else trial.fingerprint,
        "vocab_size": vocab_size,
    }

    with output.claimed(folder, settings, local_files) as space:
        if space:
            if lengths:
                space.write(EVALUATION_TABLE, {"hash": table})
            with start_workers(space, workers or _usual_workers(sizes), scheduler, quiet) as pool:
                pipeline = Pipeline(pool, rules)
                _sift(pipeline, as_paths(data), sources, sizes)
                fields = _shard(pipeline, tokenizer, vocab_size, valid_share)
            origin = {"lmjax": lmjax.__version__, "data": list(map(public_name, as_paths(data))), "settings": settings}
            write_record(folder / MANIFEST_NAME, "corpus", FORMAT_VERSION, pipeline.report() | origin | fields)
        elif not quiet:
            log.info("%s is already prepared.", out)
    return Prepared.open(str(folder)).manifest


def _sift(pipeline: Pipeline, paths: Sequence[str], sources: Sequence[Source], sizes: Sequence[int | None]) -> None:
    pipeline.clean(sources, sizes)
    if pipeline.rules.dedup != "none":
        pipeline.deduplicate()
    if not pipeline.characters:
        if not pipeline.documents_read:
            raise no_text(paths, pipeline.losses)
        causes = ", ".join(f"{rule} {count:,}" for rule, count in pipeline.dropped["documents"].most_common())
        raise UserError(
            f"The rules dropped all {pipeline.documents_read:,} documents ({causes}). "
            "Check --language, and leave out --clean c4 for text without English punctuation."
        )
    pipeline.losses.report()
