"""Text that is safe to print."""

import re

# All of C0 and C1 but tab and newline: a model can emit any byte, and these would drive the terminal.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_C0 = bytes(code for code in range(128) if _CONTROLS.match(chr(code)))


def visible(text: str) -> str:
    # Searching the bytes first is several times quicker, and they are nearly always clean.
    raw = text.encode(errors="ignore")
    if len(raw.translate(None, _C0)) == len(raw) and not re.search(b"\xc2[\x80-\x9f]", raw):
        return text
    return _CONTROLS.sub(lambda match: repr(match[0])[1:-1], text)
