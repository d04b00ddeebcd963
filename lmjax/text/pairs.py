"""Pairs of texts, from two fields of each record."""

from collections.abc import Iterator

from lmjax.config.settings import as_paths
from lmjax.interface import UserError
from lmjax.text.formats import read_records, to_document
from lmjax.text.reading import Paths, Room, no_text
from lmjax.text.records import Losses, Reading
from lmjax.text.sources import Source, find_sources


def _field(source: Source, how: Reading, losses: Losses) -> Iterator[tuple[int, str]]:
    for record in read_records(source, how, losses):
        if record.form in ("piece", "html"):
            raise UserError(f"{source} has no fields. Pairs come from .tsv, .csv, .jsonl or .parquet files.")
        if text := to_document(record, source, how, losses):
            yield record.number, text


def read_pairs(paths: Paths, how: Reading, target_field: str) -> list[tuple[str, str]]:
    """A record that lacks either text is reported and left out."""
    pairs, room = [], Room()
    losses, second_losses = Losses(how.strict), Losses(how.strict)
    for source in (each for path in as_paths(paths) for each in find_sources(path)):
        firsts = {number: room.take(text, source) for number, text in _field(source, how, losses)}
        try:
            seconds = {
                number: room.take(text, source)
                for number, text in _field(source, how._replace(text_field=target_field), second_losses)
            }
        except UserError as error:
            raise UserError(str(error).replace("--text-field", "--target-field")) from error
        pairs += [(text, seconds[number]) for number, text in firsts.items() if number in seconds]
        for number in sorted(firsts.keys() - seconds.keys()):
            losses.damaged(source, number, f"has no text in {target_field!r}, and was skipped")
    if not pairs:
        raise no_text(as_paths(paths), losses)
    losses.report()
    return pairs
