"""The line and page rules of C4, from section 2.2 of the T5 paper (Raffel et al., 2020)."""

import re
from collections import Counter
from collections.abc import Iterable

from lmjax.interface import UserError, from_extra

MIN_WORDS = 3
MIN_SENTENCES = 5
MAX_WORD = 1000
LINE_ENDS = (".", "?", "!", '"', "'")
CITATION = re.compile(r"\[(?:\d*|edit|citation needed)]")
POLICY_PHRASES = ("terms of use", "privacy policy", "cookie policy", "uses cookies", "use of cookies", "use cookies")
# A stop and any closing marks, before a space and more text. Initials and common short forms end no sentence.
SENTENCE_END = re.compile(
    r"""(?:[.!?](?<![\s.][A-Za-z]\.)(?<![MD]r\.)(?<!Mrs\.)(?<!Ms\.)(?<!St\.)(?<!\.\.)["'”’)\]]*[^\S\n]+(?=\S)|\n)"""
)
WORD = re.compile(r"\w+")
UNSPACED = re.compile("[\u0e00-\u0eff\u2e80-\U0010ffff]")  # scripts that put no spaces between words, and emoji


def sentences(text: str) -> list[str]:
    """Each with the space or newline that follows it, so that they join up again."""
    ends = [match.end() for match in SENTENCE_END.finditer(text)]
    return [text[start:end] for start, end in zip([0, *ends], [*ends, len(text)], strict=True) if start < end]


def clean_page(text: str, pages: Counter[str], lines: Counter[str]) -> str:
    """The lines that are kept, or nothing. Drops are counted by rule."""
    kept = []
    for line in text.splitlines():
        line = original = line.strip()
        if "[" in line:
            line = CITATION.sub("", line)
        if not line.endswith(LINE_ENDS) or line.endswith("..."):
            lines["no final punctuation"] += bool(original)
        elif len(original.split(None, MIN_WORDS)) < MIN_WORDS:
            lines["too few words"] += 1
        elif len(line) > MAX_WORD and max(map(len, original.split())) > MAX_WORD:
            lines["overlong word"] += 1
        elif "lorem ipsum" in (lower := line.lower()):
            pages["lorem ipsum"] += 1
            return ""
        elif "javascript" in lower:
            lines["javascript"] += 1
        elif "{" in line:
            pages["curly bracket"] += 1
            return ""
        elif any(phrase in lower for phrase in POLICY_PHRASES):
            lines["policy notice"] += 1
        else:
            kept.append(line)
    page = "\n".join(kept).strip()
    if len(kept) < MIN_SENTENCES and len(sentences(page)) < MIN_SENTENCES:
        pages["too few sentences"] += 1
        return ""
    return page


class BlockList:
    """Words and phrases, matched whole and in any case."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._anywhere: list[str] = []
        self._by_first_word: dict[str, list[re.Pattern[str]]] = {}
        for entry in (each.strip().lower() for each in entries):
            if UNSPACED.search(entry) or not (first := WORD.search(entry)):
                self._anywhere.append(entry)
            else:
                phrase = r"\s+".join(map(re.escape, entry.split()))
                self._by_first_word.setdefault(first[0], []).append(re.compile(rf"(?<!\w){phrase}(?!\w)"))

    def is_in(self, text: str) -> bool:
        lower = text.lower()
        candidates = self._by_first_word.keys() & WORD.findall(lower)
        patterns = (pattern for word in candidates for pattern in self._by_first_word[word])
        return any(entry in lower for entry in self._anywhere) or any(pattern.search(lower) for pattern in patterns)


def require_language(code: str) -> None:
    known = from_extra("resiliparse.parse.lang", "web", "--language").supported_langs()
    if code not in known:
        raise UserError(f"Unknown --language {code}. Give any, or one of: {' '.join(sorted(known))}.")


def language(text: str) -> str:
    return from_extra("resiliparse.parse.lang", "web", "--language").detect_fast(text)[0]
