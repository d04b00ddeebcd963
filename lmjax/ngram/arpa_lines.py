"""Parsing the lines of an ARPA file's sections, compiled."""

import math
from typing import NamedTuple

import numpy as np

from lmjax.kernels import kernel
from lmjax.ngram.trie import Floats, Places
from lmjax.text.word_table import ARPA_SPACES, LINE_END, Bytes, Keys, split_words

FAULTS = (
    "",
    "does not have the fields of its section: a probability, the words, and perhaps a back-off weight",
    "has a weight that is not a number",
    "has a probability above 1",
)


@kernel
def _nats(text: Bytes, at: int, end: int) -> float:
    """From a decimal logarithm; not a number if the text is none."""
    sign = -1.0 if text[at] == 45 else 1.0
    at += text[at] in (43, 45)
    if sign < 0 and end - at == 3 and (text[at] | 32, text[at + 1] | 32, text[at + 2] | 32) == (105, 110, 102):
        return -math.inf
    value, divisor, digits, has_point = 0.0, 1.0, 0, False
    while at < end and (48 <= text[at] <= 57 or (text[at] == 46 and not has_point)):
        if text[at] == 46:
            has_point = True
        else:
            value, divisor, digits = 10 * value + (text[at] - 48), divisor * (10 if has_point else 1), digits + 1
        at += 1
    if at + 1 < end and text[at] | 32 == 101:
        direction, exponent = -1.0 if text[at + 1] == 45 else 1.0, 0.0
        at += 1 + (text[at + 1] in (43, 45) and at + 2 < end)
        while at < end and 48 <= text[at] <= 57:
            exponent, at = 10 * exponent + (text[at] - 48), at + 1
        value *= 10 ** (direction * exponent)
    return sign * value / divisor * math.log(10) if digits and at == end and value < 1e30 * divisor else math.nan


@kernel
def _parse(text: Bytes, keys: Keys, spans: Places, order: int) -> tuple[Places, Floats, Floats, int, int]:
    most = len(keys) // (order + 2) + 1
    firsts, log_probs, backoffs = np.empty(most, np.int64), np.empty(most, np.float32), np.zeros(most, np.float32)
    row = first = 0
    for index in range(len(keys)):
        if keys[index] != LINE_END:
            continue
        if not order + 1 <= index - first <= order + 2:
            return firsts, log_probs, backoffs, 1, spans[first, 0]
        firsts[row], log_probs[row] = first + 1, _nats(text, spans[first, 0], spans[first, 1])
        if index - first == order + 2:
            backoffs[row] = _nats(text, spans[index - 1, 0], spans[index - 1, 1])
        if np.isnan(log_probs[row]) or np.isnan(backoffs[row]):
            return firsts, log_probs, backoffs, 2, spans[first, 0]
        if log_probs[row] > 1e-5:
            return firsts, log_probs, backoffs, 3, spans[first, 0]
        row, first = row + 1, index + 1
    return firsts[:row], log_probs[:row], backoffs[:row], 0, 0


class Lines(NamedTuple):
    keys: Keys  # [lines, order]
    spans: Places  # [lines, 2], of the first word
    log_probs: Floats
    backoffs: Floats


class BadLine(Exception):
    def __init__(self, offset: int, fault: str) -> None:
        self.offset, self.fault = offset, fault


def parse_lines(text: bytes, order: int) -> Lines:
    keys, spans, _ = split_words(text, kinds=ARPA_SPACES)
    firsts, log_probs, backoffs, fault, offset = _parse(np.frombuffer(text, np.uint8), keys, spans, order)
    if fault:
        raise BadLine(offset, FAULTS[fault])
    return Lines(keys[firsts[:, None] + np.arange(order)], spans[firsts], log_probs, backoffs)
