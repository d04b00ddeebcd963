"""Where in a text each of its tokens lies. `tokenizers` 1.0 gives no offsets, and lmjax's own tokenizers have none."""

import functools
import unicodedata

import numpy as np
from numpy.typing import NDArray

from lmjax.interface import Tokens
from lmjax.text.tokenizers import Tokenizer

LOOK_AHEAD = 400  # bytes that an unknown token may stand for


@functools.lru_cache(maxsize=2**16)
def _folded(text: str) -> bytes:
    """What is left after any tokenizer's normalisation."""
    kept = (each for each in unicodedata.normalize("NFKD", text) if unicodedata.category(each)[0] not in "MCZ")
    return "".join(kept).casefold().encode()


def token_spans(tokenizer: Tokenizer, text: str, ids: Tokens) -> NDArray[np.int64]:
    """Each token's first character and the one after its last. One that spells nothing gets the gap that it is in."""
    pieces = [b"".join(tokenizer.pieces[each].split()) for each in ids.tolist()]
    characters = [each.encode().strip() for each in text]
    if b"".join(pieces) != b"".join(characters):
        pieces = [_folded(each.decode(errors="ignore")) for each in pieces]
        characters = list(map(_folded, text))
    flat, at = b"".join(characters), 0
    found = np.full((len(pieces) + 1, 2), len(flat))
    is_lost = np.zeros(len(pieces), bool)
    for index, piece in enumerate(pieces):
        place = flat.find(piece, at, at + len(piece) + LOOK_AHEAD * is_lost[index - 1]) if piece else -1
        is_lost[index] = place < 0
        found[index] = (at, at) if place < 0 else (place, at := place + len(piece))
    for index in np.flatnonzero(is_lost)[::-1].tolist():
        found[index, 1] = found[index + 1, int(index + 1 < len(pieces) and is_lost[index + 1])]
    # Marks that were folded away go with the letter before them.
    ends = np.cumsum(list(map(len, characters)))
    is_mark = [not each and unicodedata.category(own)[0] == "M" for each, own in zip(characters, text, strict=True)]
    stops = np.flatnonzero(~np.array([*is_mark, False]))
    firsts = np.searchsorted(ends, found[:-1, 0], "right")
    lasts = stops[np.searchsorted(stops, np.minimum(np.searchsorted(ends, found[:-1, 1]) + 1, len(text)))]
    return np.stack([firsts, np.maximum(firsts, lasts)], 1)
