"""Reading a long text with an encoder: in windows, each token taken from the one where it is most central."""

from collections.abc import Iterator
from typing import NamedTuple


class Span(NamedTuple):
    seen: slice  # of the text
    kept: slice  # likewise; within `seen`

    @property
    def own(self) -> slice:
        """`kept`, counted from the start of `seen`."""
        return slice(self.kept.start - self.seen.start, self.kept.stop - self.seen.start)


def central_spans(length: int, window: int) -> Iterator[Span]:
    """Every token is kept once, with a quarter of a window or the text's end on each side."""
    done = 0
    while done < length:
        start = max(0, min(done - window // 4, length - window))
        end = min(length, start + window)
        kept = end if end == length else end - window // 4
        yield Span(slice(start, end), slice(done, kept))
        done = kept
