"""The word lists of identifier detection: the terms in `lexicon.toml`, and the names and words of Faker's locales."""

import importlib
import pkgutil
import re
import tomllib
import unicodedata
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path

LETTER = r"[^\W\d_]"
HAN = "\u3400-\u9fff"
HANGUL = "\uac00-\ud7a3"
_UNSPACED = f"{HAN}{HANGUL}\u3040-\u30ff\u0e00-\u0e7f"  # scripts in which a word has no reliable boundary
_UNDECOMPOSED_LETTERS = str.maketrans("łŁøØđĐ\u0131\u2019", "lLoOdDi'")


def strip_diacritics(text: str) -> str:
    """Also maps full-width characters and no-break spaces to their plain forms."""
    if text.isascii():
        return text
    characters = unicodedata.normalize("NFKD", text.translate(_UNDECOMPOSED_LETTERS))
    return unicodedata.normalize("NFC", "".join(c for c in characters if unicodedata.category(c)[0] != "M"))


def normalize_text(text: str) -> str:
    return strip_diacritics(text).casefold()


def split_words(column_name: str) -> str:
    """`column_name` in lower case, with a space between its words."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column_name).lower()))


@cache
def _load_lexicon() -> dict[str, str]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


@cache
def get_terms(category: str, keep_case: bool = False) -> tuple[str, ...]:
    return tuple((strip_diacritics if keep_case else normalize_text)(_load_lexicon()[category]).split())


def build_pattern(*categories: str) -> str:
    """A regular expression for any term of `categories` as a whole word of normalized text."""
    terms = [term for category in categories for term in get_terms(category)]
    terms = [term.replace("_", r"\s?").replace("*", f"{LETTER}*") for term in terms]
    unspaced = [term for term in terms if re.match(f"[{_UNSPACED}]", term)]
    spaced = "|".join(term for term in terms if term not in unspaced)
    return f"(?:{'|'.join([f'(?<!{LETTER})(?:{spaced})(?!{LETTER})', *unspaced])})"


@cache
def compile_terms(*categories: str) -> re.Pattern[str]:
    return re.compile(build_pattern(*categories))


@lru_cache(maxsize=4096)
def normalize_label(label: str) -> str:
    """A column name or an item, in the form that terms are matched against."""
    return split_words(strip_diacritics(label)).casefold()


def has_term(label: str, *categories: str) -> bool:
    words = normalize_label(label)
    return any(compile_terms(category).search(words) for category in categories)


@cache
def load_faker_words(provider_name: str, attribute_pattern: str) -> frozenset[str]:
    """The normalized entries of every locale's lists whose attribute name matches `attribute_pattern`."""
    entries = "\n".join(set(_iterate_faker_entries(provider_name, attribute_pattern)))
    return frozenset(map(normalize_text, entries.splitlines()))


def _iterate_faker_entries(provider_name: str, attribute_pattern: str) -> Iterator[str]:
    package = importlib.import_module(f"faker.providers.{provider_name}")
    for locale in pkgutil.iter_modules(package.__path__):
        provider = getattr(importlib.import_module(f"{package.__name__}.{locale.name}"), "Provider", object)
        for attribute, entries in vars(provider).items():
            if re.search(attribute_pattern, attribute) and isinstance(entries, tuple | list | dict | set):
                yield from (entry for entry in entries if isinstance(entry, str))
