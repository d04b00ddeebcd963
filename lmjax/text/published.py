"""The tokenizer of a published model, run by the `tokenizers` library."""

import functools
import json
import logging
import re
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from lmjax.interface import Tokens, UserError
from lmjax.ragged import Ragged
from lmjax.text.marks import SENTINELS
from lmjax.text.model_files import ModelFiles
from lmjax.text.subwords import SPACE_MARK
from lmjax.text.tokenizers import Tokenizer

MOST_TOKENS = 2**22
TEXTS_AT_ONCE = 1024
UNKNOWN_NAMES = ("[UNK]", "<unk>")
BYTE_NAME = re.compile("<0x([0-9A-F]{2})>")
# Byte-level BPE shows the printable bytes as themselves, and the others as the characters from U+0100 on.
_UNPRINTABLE = [*range(33), *range(127, 161), 173]
BYTE_OF_CHARACTER = {256 + index: byte for index, byte in enumerate(_UNPRINTABLE)}


def added_token(token: int, name: str, takes_space: bool = False) -> dict[str, Any]:
    flags = dict.fromkeys(("single_word", "rstrip", "normalized"), False) | {"lstrip": takes_space}
    return {"id": token, "content": name, "special": True, **flags}


def _from_word_list(words: list[str], options: dict[str, Any]) -> dict[str, Any]:
    """Older BERT folders have only `vocab.txt`."""
    vocabulary = {word: token for token, word in enumerate(words)}
    normalizer = {"clean_text": True, "handle_chinese_chars": options.get("tokenize_chinese_chars", True)}
    normalizer |= {"strip_accents": options.get("strip_accents"), "lowercase": options.get("do_lower_case", True)}
    model = {"unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    marks = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
    return {
        "version": "1.0",
        "added_tokens": [added_token(vocabulary[name], name) for name in marks],
        "normalizer": {"type": "BertNormalizer", **normalizer},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {
            "type": "BertProcessing",
            "sep": ["[SEP]", vocabulary["[SEP]"]],
            "cls": ["[CLS]", vocabulary["[CLS]"]],
        },
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {"type": "WordPiece", **model, "vocab": vocabulary},
    }


class PublishedTokenizer(Tokenizer):
    kind = "published"

    def __init__(
        self, definition: dict[str, Any], size: int, start_id: int | None, end_id: int | None, origin: str
    ) -> None:
        """`definition` is a `tokenizer.json`. The model may have more rows, `size`, than it has tokens."""
        self.definition, self.origin = definition, origin
        added, vocabulary = definition["added_tokens"], definition["model"]["vocab"]
        ids = (
            vocabulary.items()
            if isinstance(vocabulary, dict)
            else ((each[0], token) for token, each in enumerate(vocabulary))
        )
        self._names = {token: name for name, token in ids} | {each["id"]: each["content"] for each in added}
        if size > MOST_TOKENS:
            raise UserError(f"This model's vocab_size is {size:,}, and the limit is {MOST_TOKENS:,}.")
        if max(self._names) >= size:
            raise UserError(f"This model's tokenizer has ids up to {max(self._names)}, but its vocab_size is {size}.")
        for key, token in (("bos_token_id", start_id), ("eos_token_id", end_id)):
            if token is not None and token not in self._names:
                raise UserError(
                    f"This model's {key} is {token}, and its tokenizer has no such token. Correct its config."
                )
        self.special_ids = {each["content"]: each["id"] for each in added if each["special"]}
        self.end_id = self.special_ids["[SEP]"] if end_id is None else end_id
        self.start_id = self.end_id if start_id is None else start_id
        start_name = json.dumps(self._names[self.start_id])
        self.starts_prompts = start_name in json.dumps(definition.get("post_processor"))

        self._unknown = next((self.special_ids[name] for name in UNKNOWN_NAMES if name in self.special_ids), None)
        # With no decoder, tokens are joined by spaces, as whole word pieces are.
        self._decoder = decoder = json.dumps(definition.get("decoder") or "WordPiece")
        self._is_spaced = any(each in decoder for each in ("WordPiece", "Metaspace", "Strip"))  # before the first word
        self.pieces = [self._piece(self._names.get(token, ""), decoder) for token in range(size)]
        for each in added:
            self.pieces[each["id"]] = each["content"].encode() * (not each["special"] or each["content"] in SENTINELS)
        self.newline_id = self.pieces.index(b"\n") if b"\n" in self.pieces else self.end_id

    @staticmethod
    def _piece(name: str, decoder: str) -> bytes:
        if "ByteLevel" in decoder:
            return name.translate(BYTE_OF_CHARACTER).encode("latin-1", errors="ignore")
        if "WordPiece" in decoder:
            return (name[2:] if name.startswith("##") else f" {name}").encode()
        if "ByteFallback" in decoder and (byte := BYTE_NAME.fullmatch(name)):
            return bytes.fromhex(byte[1])
        return name.replace(SPACE_MARK, " ").encode()

    @classmethod
    def of(cls, files: ModelFiles) -> Self:
        config = files.config()
        definition = None if files.has_only("vocab.txt", "tokenizer.json") else files.record("tokenizer.json")
        ends = np.ravel([config.get("eos_token_id")]).tolist()
        if len(ends) != 1:
            raise UserError(f"{files.name}: lmjax stops at one end token, and eos_token_id is {ends}.")
        try:
            if definition is None:
                if not (word_list := files.path("vocab.txt")):
                    raise UserError(
                        f"{files.name} has no tokenizer.json. Save its tokenizer with transformers to get one."
                    )
                words = word_list.read_text(encoding="utf-8-sig").removesuffix("\n").split("\n")
                definition = _from_word_list(words, files.record("tokenizer_config.json") or {})
            return cls(definition, config["vocab_size"], config.get("bos_token_id"), ends[0], config["model_type"])
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(f"{files.name}: its tokenizer or its config is damaged ({error!r:.100}).") from error

    @classmethod
    def train(cls, documents: Sequence[str], vocab_size: int | None) -> Self:
        raise UserError(
            "A published tokenizer is not trained. Name its model, as in --tokenizer openai-community/gpt2."
        )

    @functools.cached_property
    def _encoder(self) -> Any:
        """With no special tokens, so that text which spells one stays text; and with no cutting or padding."""
        import tokenizers

        model = self.definition["model"]
        if isinstance(model["vocab"], list):  # a unigram model would find them among its pieces
            model = model | {
                "vocab": [["\0" * (name in self.special_ids) + name, score] for name, score in model["vocab"]]
            }
        plain = [each for each in self.definition["added_tokens"] if not each["special"]]
        off = dict.fromkeys(("post_processor", "truncation", "padding"))
        try:
            made: Any = tokenizers.Tokenizer.from_str(
                json.dumps(self.definition | off | {"model": model, "added_tokens": plain})
            )
            return made.compile() if hasattr(made, "compile") else made  # transformers installs a version before 1.0
        except Exception as error:  # that version raises the bare Exception
            raise UserError(
                f"This model's tokenizer.json is damaged, or of an unknown kind ({error!s:.100})."
            ) from error

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_encoder"}

    def encode_each(self, texts: Sequence[str]) -> list[Tokens]:
        groups = (list(texts[first : first + TEXTS_AT_ONCE]) for first in range(0, len(texts), TEXTS_AT_ONCE))
        encoded = [np.array(each.ids, np.int32) for group in groups for each in self._encoder.encode_batch(group)]
        if self._unknown is not None and (lost := int(np.sum(Ragged.of(encoded).flat == self._unknown))):
            note = (
                "This model's tokenizer cannot spell %d stretch(es) of text, which it reads as %s. This is said once."
            )
            logging.getLogger(__name__).warning(note, lost, self._names[self._unknown])
            self._unknown = None
        return encoded

    def encode(self, text: str) -> Tokens:
        return self.encode_each([text])[0]

    def spell(self, ids: Iterable[int], after: int | None = None) -> bytes:
        spelled = super().spell(ids)
        return spelled.removeprefix(b" ") if self._is_spaced and (after is None or not self.pieces[after]) else spelled

    def token_name(self, token: int) -> str:
        name = self.pieces[token].decode(errors="backslashreplace") or self._names.get(token, f"<unused {token}>")
        return self._names[token] if "WordPiece" in self._decoder and token in self._names else name

    def fields(self) -> dict[str, Any]:
        sizes = {"size": self.vocab_size, "start_id": self.start_id, "end_id": self.end_id}
        return {"definition": self.definition, **sizes, "origin": self.origin}
