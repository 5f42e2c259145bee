"""Detecting personal names.

One text needs strong evidence, since eponyms, organisms and brands look like names. A column needs less evidence for
each text, so that names which no list has are found beside those that one has.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import pairwise
from typing import NamedTuple

from rawmed.privacy.lexicon import (
    HAN,
    HANGUL,
    LETTER,
    build_pattern,
    compile_terms,
    get_terms,
    has_term,
    load_faker_words,
    normalize_text,
    strip_diacritics,
)

_WORD = re.compile(rf"{LETTER}+(?:['-]{LETTER}+)*")
_NAME_SHAPE = re.compile(rf"{LETTER}+(?:[ ,.'_^-]{{1,3}}{LETTER}+){{0,5}}\.?")
_NAME_SEPARATOR = re.compile(r",? |[,^_]")
_EAST_ASIAN_NAME = re.compile(
    rf"[{HAN}]{{2,3}}|[{HAN}々]{{1,3}} ?[{HAN}\u3041-\u3096]{{1,3}}|[{HANGUL}] ?[{HANGUL}]{{2}}"
)
_NGRAM_LENGTH, _NGRAM_SMOOTHING, _MIN_LOG_RATIO = 4, 2e-6, 0.3
_SUFFIX_LENGTH, _MIN_SUFFIX_COUNT = 4, 6


class WordClass(NamedTuple):
    is_given_name: bool
    is_surname: bool
    is_common: bool  # an everyday word in some language
    is_clinical: bool
    has_name_suffix: bool

    @property
    def is_listed(self) -> bool:
        return self.is_given_name or self.is_surname

    @property
    def is_only_name(self) -> bool:
        return self.is_listed and not (self.is_common or self.is_clinical)

    @property
    def could_be_name(self) -> bool:
        return self.is_listed or not (self.is_common or self.is_clinical)


class _WordLists:
    def __init__(self) -> None:
        self.given_names = load_faker_words("person", "(first|middle)_.*name")
        self.surnames = load_faker_words("person", "last_.*name")
        self.common_words = load_faker_words("lorem", "^word_list$") | load_faker_words("person", "^language_names$")
        self.clinical_words = frozenset(get_terms("clinical_words"))
        self.clinical_characters = frozenset("".join(get_terms("clinical_characters")))
        self.particles = frozenset(get_terms("particles"))
        self.eponyms = frozenset(get_terms("eponyms"))
        suffix_counts = Counter(name[-_SUFFIX_LENGTH:] for name in self.surnames if len(name) > _SUFFIX_LENGTH + 1)
        common_counts = Counter(word[-_SUFFIX_LENGTH:] for word in self.common_words | self.clinical_words)
        self.name_suffixes = {
            suffix
            for suffix, count in suffix_counts.items()
            if count >= _MIN_SUFFIX_COUNT * (1 + common_counts[suffix])
        }


_load_word_lists = cache(_WordLists)


@lru_cache(maxsize=1 << 17)
def classify_word(word: str) -> WordClass:
    """A hyphenated word is a name if one of its parts is."""
    lists, word = _load_word_lists(), normalize_text(word)
    parts = [part for part in {word, *word.split("-")} if len(part) > 1]
    is_given_name, is_surname = (not names.isdisjoint(parts) for names in (lists.given_names, lists.surnames))
    has_clinical_suffix = len(word) > 5 and word.endswith(get_terms("clinical_suffixes"))
    return WordClass(
        is_given_name,
        is_surname,
        is_common=not lists.common_words.isdisjoint(parts),
        is_clinical=not lists.clinical_words.isdisjoint(parts)
        or word.replace("-", "_") in lists.eponyms
        or (has_clinical_suffix and not (is_given_name or is_surname)),
        has_name_suffix=word[-_SUFFIX_LENGTH:] in lists.name_suffixes or (len(word) > 5 and word[1:] in lists.surnames),
    )


def _count_ngrams(words: Iterable[str]) -> Counter[str]:
    text = f" {' '.join(sorted(words))} "
    return Counter(text[start : start + _NGRAM_LENGTH] for start in range(len(text) - _NGRAM_LENGTH + 1))


@cache
def _fit_ngram_model() -> list[tuple[Counter[str], int]]:
    lists = _load_word_lists()
    vocabularies = lists.given_names | lists.surnames, lists.common_words | lists.clinical_words
    return [(counts, counts.total()) for counts in map(_count_ngrams, vocabularies)]


@lru_cache(maxsize=1 << 16)
def _is_spelled_like_name(word: str) -> bool:
    """Whether the character n-grams of `word` are more frequent in names than in other words."""
    ngrams = _count_ngrams([normalize_text(word)])
    name_likelihood, word_likelihood = (
        sum(math.log(counts[ngram] / total + _NGRAM_SMOOTHING) for ngram in ngrams)
        for counts, total in _fit_ngram_model()
    )
    return len(word) > 4 and name_likelihood - word_likelihood > _MIN_LOG_RATIO * len(ngrams)


def _is_capitalized(word: str) -> bool:
    """True also in a script without letter case."""
    return not word[0].islower()


def _is_title_case(word: str) -> bool:
    return word[0].isupper() and not word.isupper()


class _Patterns:
    def __init__(self) -> None:
        titles = "|".join(get_terms("titles", keep_case=True))
        particles = f"(?:(?:{'|'.join(get_terms('particles'))}|med|ssa|dr|Dr)[. ]+)*"
        name = rf"{particles}(?P<initials>(?:{LETTER}\. ?|[A-Z] )*)(?=(?P<name>{_WORD.pattern}))"
        credentials = "|".join(map(re.escape, get_terms("credentials", keep_case=True)))
        self.title = re.compile(rf"(?<!\w)(?<!\d )(?!(?i:hr|pr|sr) )(?P<title>(?i:{titles}))(?P<period>\. ?| ){name}")
        self.cue = re.compile(rf"(?i:{build_pattern('name_cues')}):? {name}")
        self.credential = re.compile(rf"({_WORD.pattern})(,? )(?:{credentials})(?![\w-])")
        self.initial = re.compile(rf"(?<![\w.])[^\W\d_a-z]\. ?({_WORD.pattern})|({_WORD.pattern}),? (?=[^\W\d_a-z]\.)")
        self.honorific = re.compile(rf"([{HAN}{HANGUL}]{{1,4}}) ?(?:{'|'.join(get_terms('honorifics'))})")
        self.title_words = frozenset(get_terms("titles"))
        self.affixes = self.title_words | {term.replace(".", "") for term in get_terms("credentials")}


_compile_patterns = cache(_Patterns)


def contains_name(text: str) -> bool:
    """Whether `text`, which has no diacritics, names a person whatever its column holds."""
    if not text.isascii() and _contains_east_asian_name(text):
        return True
    words = list(_WORD.finditer(text))
    return len(words) > 1 and (any(iterate_full_names(text, words)) or _contains_marked_name(text, words))


def _contains_marked_name(text: str, words: list[re.Match[str]]) -> bool:
    """A name beside a title, a credential, an initial or a phrase such as `signed by`."""
    patterns = _compile_patterns()
    if not patterns.title_words.isdisjoint(word[0].casefold() for word in words):
        for match in patterns.title.finditer(text):
            word = classify_word(match["name"])
            if len(match["name"]) < 2 or has_term(match["name"], "staff", "site", "property"):
                continue
            if match["title"] in get_terms("titles", keep_case=True) and _is_capitalized(match["name"]):
                is_abbreviated = match["title"] in ("Dr", "Mrs", "Prof") or "." in match["period"]
                if not (word.is_clinical or word.is_common) or (word.is_listed and is_abbreviated):
                    return True
            elif len(match["name"]) > 3 and word.could_be_name and not word.is_clinical:
                is_abbreviated = match["title"].casefold() in ("dr", "mr", "mrs", "prof") and "." in match["period"]
                if word.is_only_name or is_abbreviated or (word.has_name_suffix and match.start() == 0):
                    return True
    if len(words) > 2 or words[0][0].casefold().endswith("ed"):
        for match in patterns.cue.finditer(text):
            word = classify_word(match["name"])
            is_proper = _is_title_case(match["name"]) and word.could_be_name and not word.is_clinical
            if len(match["name"]) > 2 and (is_proper or word.is_only_name):
                return True
    for name, separator in patterns.credential.findall(text):
        word = classify_word(name)
        if (
            _is_title_case(name)
            and not word.is_clinical
            and (word.is_listed or (separator == ", " and word.could_be_name))
        ):
            return True
    names = (after or before for after, before in patterns.initial.findall(text)) if "." in text else ()
    return any(len(name) > 3 and _is_capitalized(name) and _is_plain_surname(name) for name in names)


def _is_plain_surname(name: str) -> bool:
    word = classify_word(name)
    return word.is_surname and word.is_only_name


def iterate_full_names(text: str, words: list[re.Match[str]] | None = None) -> Iterator[tuple[str, str]]:
    """The pairs of adjacent words in `text` that are a given name and a surname, in either order."""
    lists = _load_word_lists()
    all_words = words or list(_WORD.finditer(text))
    words = [word for word in all_words if word[0] not in lists.particles and len(word[0]) > 1]
    lowercase_count = sum(word[0].islower() and len(word[0]) > 1 for word in all_words)
    is_in_sentence = lowercase_count >= max(2, len(all_words) / 2 - 1)
    for index, (left, right) in enumerate(pairwise(words)):
        first, second = classify_word(left[0]), classify_word(right[0])
        is_proper = left[0][0].isupper() and right[0][0].isupper() and first.could_be_name and second.could_be_name
        if not (first.is_listed or second.is_listed or is_proper) or min(len(left[0]), len(right[0])) < 3:
            continue
        gap = " ".join(word for word in text[left.end() : right.start()].split(" ") if word not in lists.particles)
        if not _NAME_SEPARATOR.fullmatch(re.sub(r"(?<= )[A-Z]\.? ", "", gap)):
            continue
        if not _is_full_name(left[0], right[0], "," in gap, is_in_sentence):
            continue
        is_eponym = f"{left[0]}_{right[0]}".casefold() in lists.eponyms or any(
            compile_terms("eponym_nouns").match(word[0].casefold()) for word in words[max(0, index - 2) : index + 4]
        )
        if not is_eponym:
            yield left[0], right[0]


def _is_full_name(left: str, right: str, is_inverted: bool, is_in_sentence: bool) -> bool:
    given_name, surname = map(classify_word, (right, left) if is_inverted else (left, right))
    if given_name.is_clinical or _is_capitalized(left) != _is_capitalized(right):
        return False
    is_title_case = _is_title_case(left) and _is_title_case(right)
    if given_name.is_given_name and surname.is_surname:
        if is_title_case:
            return (
                given_name.is_only_name or surname.is_only_name or (not surname.is_clinical and len(left + right) > 7)
            )
        return (
            given_name.is_only_name and surname.is_only_name and (min(len(left), len(right)) > 4 or not left.isascii())
        )
    if surname.is_clinical or not is_title_case or len(left + right) < 9:
        return False
    if given_name.is_given_name and given_name.is_only_name:
        has_evidence = surname.has_name_suffix or surname.is_listed or (is_in_sentence and not is_inverted)
        return surname.could_be_name and has_evidence
    if is_inverted and surname.is_surname and surname.is_only_name and len(left) > 6 and not is_in_sentence:
        return not given_name.is_common
    if given_name.is_only_name and surname.is_only_name:
        return is_in_sentence or (given_name.is_surname and surname.is_given_name)
    return (
        is_in_sentence
        and not is_inverted
        and not (given_name.is_common or surname.is_common)
        and all(classify_word(word).is_listed or _is_spelled_like_name(word) for word in (left, right))
    )


def _has_east_asian_surname(text: str) -> bool:
    lists = _load_word_lists()
    if not lists.clinical_characters.isdisjoint(text[1:]) or text[0] in lists.clinical_characters:
        return False
    return _has_japanese_surname(text) or any(text[:length] in lists.surnames for length in (1, 2, 3))


def _has_japanese_surname(text: str) -> bool:
    return len(text) > 1 and any(character in get_terms("japanese_surname_characters")[0] for character in text[:2])


def _contains_east_asian_name(text: str) -> bool:
    lists = _load_word_lists()
    for run in re.findall(f"[{HAN}{HANGUL}]{{3,}}", text):
        for start in range(1, len(run) - 1):
            has_surname = run[start - 1] in lists.surnames or run[max(0, start - 2) : start] in lists.surnames
            given_name = run[start : start + 2]
            if has_surname and given_name in lists.given_names and given_name not in lists.common_words:
                return True
    prefixes = _compile_patterns().honorific.findall(text)
    return any(
        _has_east_asian_surname(prefix[start:]) and not has_term(prefix[start:], "staff", "person", "site")
        for prefix in prefixes
        for start in range(len(prefix))
    )


def _score_name(text: str) -> float | None:
    """The evidence, from 0 to 1, that the whole of `text` is a name. None if it cannot be one."""
    lists, text = _load_word_lists(), re.sub(rf"(?<={LETTER}{{3}})\d{{1,3}}\b| ?\(.*\)$", "", text.strip())
    if _EAST_ASIAN_NAME.fullmatch(text):
        is_everyday = text in lists.common_words or not lists.clinical_characters.isdisjoint(text)
        if is_everyday:
            return None
        is_too_long = (
            len(text) > 3 and " " not in text and not _has_japanese_surname(text) and text[:2] not in lists.surnames
        )
        return 0 if is_too_long else (0.5 if len(text) == 2 else 0.67) * _has_east_asian_surname(text)
    if not _NAME_SHAPE.fullmatch(text):
        return None
    ignored = _compile_patterns().affixes | lists.particles
    all_words = [word.casefold() for word in _WORD.findall(text)]
    words = [word for word in all_words if len(word) > 1 and word not in ignored]
    classes = [classify_word(word) for word in words]
    if not words or not all(word.is_listed or not word.is_clinical for word in classes):
        return None
    if all(word.is_clinical for word in classes) or "_".join(words[:2]) in lists.eponyms:
        return None
    if compile_terms("eponym_nouns").search(" ".join(words)):
        return None
    scores = [_score_word(word, word_class) for word, word_class in zip(words, classes, strict=True)]
    if len(words) == 1:
        has_initial = len(all_words) > 1 and "." in text
        if has_initial and len(all_words) > 2 and classes[0].could_be_name:  # a genus has only one initial
            return max(0.5, scores[0])
        is_abbreviation = text.isupper() and len(text) < 5
        is_weak = is_abbreviation or (text.islower() and not (classes[0].is_listed or words[0][1:] in lists.surnames))
        return max(0, scores[0]) * (1 if has_initial else 0.3 if is_weak else 0.7)
    is_inverted = len(words) <= 3 and "," in text and all(map(_is_title_case, _WORD.findall(text)))
    return min(1, max(0, 1.4 * sum(scores) / len(scores) + 0.35 * is_inverted))


def _score_word(word: str, word_class: WordClass) -> float:
    if word_class.is_only_name:
        is_short = len(word) < 4 and word.isascii()
        return 0.4 if is_short else 1
    if word_class.is_listed:
        return 0.1 if word_class.is_clinical else 0.4
    if word_class.is_common:
        return -0.7
    return 0.6 if word_class.has_name_suffix else 0.45 * _is_spelled_like_name(word)


def find_name_cells(texts: Sequence[str], column_name: str, min_score: float = 0.33) -> list[bool]:
    """If `texts` as a whole are names, with a mean score of `min_score`, which could be one. Otherwise all False."""
    scores = [_score_name(strip_diacritics(text)) if len(text) < 80 else None for text in texts]
    candidates = [score for score in scores if score is not None]
    if has_term(column_name, "personal_name", "staff", "relative") and not has_term(column_name, "property"):
        min_score, min_fraction = 0.12, 0.4
    else:
        min_fraction = 0.6
        min_score *= 0.8 if len(candidates) >= 8 else 1  # the mean of many scores varies less
    # One placeholder, such as `unknown`, must not hide a short list of names.
    is_mostly_candidates = len(candidates) >= min_fraction * (len(texts) - (len(candidates) > 1))
    # Single words are listed as names by chance more often than pairs are, so it takes more of them.
    has_pairs = sum(" " in text.strip() for text, score in zip(texts, scores, strict=True) if score) > 1
    min_count = 2 if has_pairs or min_score < 0.2 or max(candidates, default=0) > 0.7 else 4.5
    min_total = min_score * max(len(candidates), min_count)
    is_name_column = is_mostly_candidates and sum(candidates) >= min_total
    return [is_name_column and score is not None for score in scores]


def is_vocabulary_text(text: str) -> bool:
    """Whether `text` has an everyday or a clinical word, or is only a symbol."""
    text = strip_diacritics(text)
    words = [word for word in _WORD.findall(text) if len(word) > 2 or not word.isascii()]
    if not words:
        return not any(map(str.isalnum, text))
    return any(classify_word(word).is_clinical or not classify_word(word).could_be_name for word in words)


def is_town_column(texts: Sequence[str]) -> bool:
    """Whether most of `texts` are towns."""
    words = [strip_diacritics(text).strip().casefold() for text in texts]
    candidates = [word for word in words if _NAME_SHAPE.fullmatch(word) and not classify_word(word).is_clinical]
    if len(candidates) < max(3, 0.6 * len(texts)):
        return False
    towns = load_faker_words("address", "^(cities|city_names|real_city_names|towns|municipalities)$")
    town_count = sum(len(word) > 3 and word in towns and not classify_word(word).is_common for word in candidates)
    return town_count >= max(3, 0.5 * len(texts))
