"""Runs of twelve words, and proper names, that too few persons' notes have. None may be written."""

import re
from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

RUN = 12
# A run counts under both ways of telling words apart: by spaces, and by anything but letters and digits.
_WORDS = re.compile(r"\S+"), re.compile(r"[^\W_]+")
_WEIGHTS = np.array([pow(0x9E3779B97F4A7C15, power, 2**64) for power in range(1, RUN + 1)], np.uint64)
_SENTENCE = re.compile(r".+?(?:(?<!\b[MD][rs])(?<!\bMrs)[.!?](?:\s+|$)|$)", re.DOTALL)


@lru_cache(maxsize=2**18)
def _hash(word: str) -> int:
    return int.from_bytes(blake2b(word.casefold().strip(".,;:").encode(), digest_size=8).digest())


def _hashes(words: Iterable[str]) -> NDArray[np.uint64]:
    return np.array(list(map(_hash, words)), np.uint64)


def _runs(hashes: NDArray[np.uint64]) -> NDArray[np.uint64]:
    return np.lib.stride_tricks.sliding_window_view(hashes, RUN) @ _WEIGHTS if len(hashes) >= RUN else hashes[:0]


def phrases_of(text: str, proper_words: Iterable[str] = ()) -> NDArray[np.uint64]:
    """A proper word is a phrase by itself."""
    return np.concatenate([_hashes(proper_words), *(_runs(_hashes(pattern.findall(text))) for pattern in _WORDS)])


def first_rare(text: str, rare: NDArray[np.uint64]) -> int | None:
    """Where a rare word lies, or the middle of a rare run. `rare` is sorted."""
    for pattern in _WORDS if len(rare) else ():
        words = list(pattern.finditer(text))
        hashes = _hashes([word[0] for word in words])
        for runs, middle in ((_runs(hashes), RUN // 2), (hashes, 0)):
            if len(found := np.flatnonzero(rare[np.searchsorted(rare, runs).clip(max=len(rare) - 1)] == runs)):
                return words[found[0] + middle].start()
    return None


def without_rare(text: str, rare: NDArray[np.uint64]) -> tuple[str, int]:
    """Also returns how many sentences had to go."""
    dropped = 0
    while (place := first_rare(text, rare)) is not None:
        sentence = next(match for match in _SENTENCE.finditer(text) if match.end() > place)
        text, dropped = text[: sentence.start()] + text[sentence.end() :], dropped + 1
    return text.strip(), dropped
