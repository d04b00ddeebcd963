"""Any of lmjax's tokenizers as a `tokenizer.json` for the `tokenizers` library, with the same ids."""

from collections.abc import Mapping, Sequence
from typing import Any

from lmjax.text.marks import MASK_TEXT, SENTINELS
from lmjax.text.published import PublishedTokenizer, added_token
from lmjax.text.subwords import SPACE_MARK, SubwordTokenizer
from lmjax.text.tokenizers import END_NAME, Tokenizer
from lmjax.text.words import WordTokenizer

LINE_END = "</line>"


def _replace(old: dict[str, str], new: str) -> dict[str, Any]:
    return {"type": "Replace", "pattern": old, "content": new}


def _numbered(names: Sequence[str]) -> dict[str, int]:
    return {name: token for token, name in enumerate(names)}


def _bpe(names: Sequence[str], merges: list[list[str]]) -> dict[str, Any]:
    return {"type": "BPE", "byte_fallback": True, "vocab": _numbered(names), "merges": merges}


def _spelled(names: list[str], model: dict[str, Any], space: str) -> tuple[list[str], dict[str, Any]]:
    decoders = [_replace({"String": space}, " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
    parts = {"normalizer": _replace({"String": " "}, space), "decoder": {"type": "Sequence", "decoders": decoders}}
    return names, {**parts, "model": model}


def _characters(tokenizer: Any) -> tuple[list[str], dict[str, Any]]:
    names = [*(f"<0x{byte:02X}>" for byte in range(256)), END_NAME, *getattr(tokenizer, "characters", "")]
    return _spelled(names, _bpe(names, []), " ")


def _subwords(tokenizer: SubwordTokenizer) -> tuple[list[str], dict[str, Any]]:
    scored = tokenizer.scored_pieces()
    names = [name for name, _ in scored]
    if tokenizer.kind == "unigram":
        # The library would find a byte's name among the pieces, unless any other spelling is likelier.
        vocabulary = [
            [name, score if name.encode() == piece.replace(b" ", SPACE_MARK.encode()) else -1e3]
            for (name, score), piece in zip(scored, tokenizer.pieces, strict=False)
        ]
        return _spelled(names, {"type": "Unigram", "unk_id": 0, "byte_fallback": True, "vocab": vocabulary}, SPACE_MARK)
    # sentencepiece joins whichever neighbours make the best piece, however that piece was first made.
    known = set(names)
    splits = (
        [name[:cut], name[cut:]] for name, _ in sorted(scored, key=lambda pair: -pair[1]) for cut in range(1, len(name))
    )
    return _spelled(names, _bpe(names, [pair for pair in splits if known.issuperset(pair)]), SPACE_MARK)


def _words(tokenizer: WordTokenizer) -> tuple[list[str], dict[str, Any]]:
    names = [LINE_END, tokenizer.unknown_word, *tokenizer.words]
    lines = [_replace({"Regex": r"\A\s+"}, ""), _replace({"Regex": r"\n\s*"}, f" {LINE_END} ")]
    return names, {
        "normalizer": {"type": "Sequence", "normalizers": lines},
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "unk_token": tokenizer.unknown_word, "vocab": _numbered(names)},
    }


def _template(names: Mapping[int, str], before: Sequence[int], between: Sequence[int], after: Sequence[int]) -> Any:
    def marks(tokens: Sequence[int], kind: int) -> list[Any]:
        return [{"SpecialToken": {"id": names[token], "type_id": kind}} for token in tokens]

    first, second = ({"Sequence": {"id": name, "type_id": kind}} for kind, name in enumerate("AB"))
    return {
        "type": "TemplateProcessing",
        "single": [*marks(before, 0), first, *marks(after, 0)],
        "pair": [*marks(before, 0), first, *marks(between[:1], 0), *marks(between[1:], 1), second, *marks(after, 1)],
        "special_tokens": {
            names[each]: {"id": names[each], "ids": [each], "tokens": [names[each]]} for each in (*before, *after)
        },
    }


def definition_of(
    tokenizer: Tokenizer, before: Sequence[int], between: Sequence[int], after: Sequence[int]
) -> dict[str, Any]:
    """The others are the tokens that the model reads around a text, and between two."""
    if isinstance(tokenizer, PublishedTokenizer):
        # BERT's marks are set out anew, as a model with two types of text may have borrowed RoBERTa's tokenizer.
        specials = {token: name for name, token in tokenizer.special_ids.items()}
        return tokenizer.definition | (
            {"post_processor": _template(specials, before, between, after)} if between else {}
        )
    convert: Any = (
        _words if tokenizer.kind == "word" else _subwords if isinstance(tokenizer, SubwordTokenizer) else _characters
    )
    names, parts = convert(tokenizer)
    special = {names[tokenizer.end_id]: tokenizer.end_id, **tokenizer.special_ids}
    gaps = () if tokenizer.kind in ("char", "byte") else (MASK_TEXT, *SENTINELS)
    return {
        "version": "1.0",
        "added_tokens": [added_token(token, name, takes_space=name in gaps) for name, token in special.items()],
        "post_processor": _template(dict(enumerate([*names, *tokenizer.special_ids])), before, between, after),
        **parts,
    }
