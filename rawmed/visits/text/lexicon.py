"""Finding codes in text by their terms, unless they are denied."""

import re
import tomllib
from collections.abc import Iterable
from functools import cache
from pathlib import Path

_FOLDER = Path(__file__).parent / "lexicons"
_TOKEN = re.compile(r"[^\W_]+|[;:•]|[.!?](?!\d)|\n\s*\n")
_CLAUSE_ENDS = {".", "!", "?", ";", "•", "but", "however", "although", "though", "except", "aside", "apart", "yet"}
_AFFIRMS = {"reports", "endorses", "complains", "admits", "positive", "presents", "start", "continue", "prescribed"}
_DENIES = {"no", "not", "denies", "denied", "deny", "denying", "without", "negative", "never", "nor", "neither", "t"}
_DENIES |= {"absence", "stop", "discontinue", "avoid"}
_DENIES_PAIR = {("free", "of"), ("rule", "out"), ("allergic", "to"), ("allergy", "to")}
_NO_DENIAL = {"only", "change", "changes", "improvement", "relief", "better", "improved", "controlled"}
_DENIED_AFTER = re.compile(
    r"( (is|are|was|were|has|have|been))* (denied|absent|ruled out|resolved|discontinued)\b|( :) (no|none|denies)\b"
)
_REACH = 25  # words, since denials come in long lists


class Lexicon:
    def __init__(self, terms: Iterable[tuple[str, str]]) -> None:
        """Pairs of a term and its code."""
        self._codes = {tuple(_TOKEN.findall(term.lower())): code for term, code in terms}
        self._longest: dict[str, int] = {}
        for words in filter(None, self._codes):
            self._longest[words[0]] = max(len(words), self._longest.get(words[0], 0))

    def find(self, text: str) -> list[str]:
        """The longest term at each place counts."""
        words, found, denied_until, at = _TOKEN.findall(text.lower()), dict[str, None](), -1, 0
        while at < len(words):
            word, following = words[at], "".join(words[at + 1 : at + 2])
            size = next(
                (n for n in range(self._longest.get(word, 0), 0, -1) if tuple(words[at : at + n]) in self._codes), 0
            )
            if size:
                if at > denied_until and not _DENIED_AFTER.match(" " + " ".join(words[at + size : at + size + 4])):
                    found[self._codes[tuple(words[at : at + size])]] = None
            elif (word in _DENIES and following not in _NO_DENIAL) or (word, following) in _DENIES_PAIR:
                denied_until = at + _REACH
            elif word in _CLAUSE_ENDS or word.isspace() or (word in _AFFIRMS and denied_until < at + _REACH - 2):
                denied_until = -1
            at += size or 1
        return list(found)


def lexicon_names() -> list[str]:
    return sorted(file.stem for file in _FOLDER.glob("*.toml"))


@cache
def built_in(name: str) -> Lexicon:
    entries = tomllib.loads((_FOLDER / f"{name}.toml").read_text(encoding="utf-8"))["terms"]
    return Lexicon((term, entry.split(", ")[0]) for entry in entries for term in entry.split(", "))
