"""The tokens of event text. The same piece has separate ids as a table name, a column name and a value."""

__lazy_modules__ = ["tokenizers"]

from collections.abc import Iterable, Sequence
from enum import IntEnum
from pathlib import Path
from typing import Self

from pydantic import BaseModel
from tokenizers import Tokenizer


class Kind(IntEnum):
    """The paper's token types."""

    PAD = 0
    TABLE = 1
    COLUMN = 2
    VALUE = 3
    END = 4


PAD, END = 0, 1
NUMBER_CHARACTERS = "0123456789.-+eE "
FIRST_PIECE = END + 1 + len(NUMBER_CHARACTERS)
# Digit places: 0 is padding, 1 any other token, 2 the point, then units, tens, ... and tenths, hundredths, ...
PLACES = 19
NO_PLACE, _POINT, _UNITS, _TENTHS = 1, 2, 3, 13


class _Stored(BaseModel):
    texts: list[tuple[Kind, str]]


class Vocabulary:
    def __init__(self, tokenizer: Tokenizer, texts: Iterable[tuple[Kind, str]]) -> None:
        """`texts` are all names and text cells of the training split, commonest first. Names get the lower ids."""
        self.tokenizer, self._texts = tokenizer, sorted(texts, key=lambda text: text[0])
        self.kinds = [Kind.PAD, Kind.END, *[Kind.VALUE] * len(NUMBER_CHARACTERS)]
        self._pieces: list[int] = []
        self._tokens_of: dict[tuple[Kind, str], tuple[int, ...]] = {}
        self._text_of: dict[tuple[int, ...], str] = {}
        ids: dict[tuple[Kind, int], int] = {}
        encodings = tokenizer.encode_batch([text for _, text in self._texts], add_special_tokens=False)
        for (kind, text), encoding in zip(self._texts, encodings, strict=True):
            for piece in encoding.ids:
                if ids.setdefault((kind, piece), len(self.kinds)) == len(self.kinds):
                    self.kinds.append(kind)
                    self._pieces.append(piece)
            tokens = self._tokens_of[kind, text] = tuple(ids[kind, piece] for piece in encoding.ids)
            self._text_of.setdefault(tokens, text)

    def __len__(self) -> int:
        return len(self.kinds)

    def tokens(self, kind: Kind, text: str) -> tuple[int, ...]:
        """Nothing for a text that training never had."""
        return self._tokens_of.get((kind, text), ())

    def text(self, tokens: Sequence[int]) -> str:
        """Known texts come back as the source spelt them, even from a tokenizer that loses case or spacing."""
        if known := self._text_of.get(tuple(tokens)):
            return known
        if max(tokens) < FIRST_PIECE:
            return "".join(NUMBER_CHARACTERS[token - END - 1] for token in tokens if token > END)
        if min(tokens) >= FIRST_PIECE:
            return str(self.tokenizer.decode([self._pieces[token - FIRST_PIECE] for token in tokens]))
        return "".join(self.text([token]) for token in tokens)

    def save(self, folder: Path) -> None:
        self.tokenizer.save(str(folder / "tokenizer.json"))
        (folder / "vocabulary.json").write_text(_Stored(texts=self._texts).model_dump_json(), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> Self:
        stored = _Stored.model_validate_json((folder / "vocabulary.json").read_bytes())
        return cls(Tokenizer.from_file(str(folder / "tokenizer.json")), stored.texts)


def spell_number(text: str) -> tuple[list[int], list[int]]:
    """A number's tokens, one a character, and the digit place of each."""
    point = next((at for at, character in enumerate(text) if character in ".eE"), len(text))
    places = []
    for at, character in enumerate(text):
        if not character.isdigit():
            places.append(_POINT if character == "." else NO_PLACE)
        elif at < point:
            places.append(min(_UNITS + point - 1 - at, _TENTHS - 1))
        else:
            places.append(min(_TENTHS + at - point - 1, PLACES - 1))
    return [END + 1 + NUMBER_CHARACTERS.index(character) for character in text], places
