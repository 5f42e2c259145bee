"""Generalizing rare texts: a drug to its ingredient, a code to its parent, a dose to a common one.

The hierarchy is inferred from the spelling. Rare texts are pooled at ever coarser levels until enough persons share
one. Persons are counted within a scope, such as an item or a type of code.
"""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

type Holders = Mapping[str, Collection[int]]  # text -> its training persons

OTHER_SUFFIX = " (other)"  # keeps pooled names apart from a real item that is spelled like their first words
_LEVEL_COUNT = 6
_CODE = re.compile(r"((?:[^:]+:)?(?:[A-Z]\d\d|\d{3}(?=\.)))(\.?[0-9A-Z]{1,4})?")  # ICD or ATC, after any system name
_DIGIT_CODE = re.compile(r"((?:[^:]+:)?\d{3})(\d{1,2})?")
_ICD9_LETTER_CODE = re.compile(r"(?:[^:]+:)?[VE]\d{2,4}")
_PATH_SEPARATOR = re.compile(r"\||//| > |\\")
_PACKAGING = re.compile(r"^(?:[\d.][^:]*?(?::| - |%))?\W*")  # what precedes the name in "10 ML VIAL : HEPARIN"
_NAME = re.compile(r"([^\W\d_][\w'-]{2,})(,? +[^\W\d_]{4,}\b)?")
_QUANTITY = re.compile(r"(\d{1,3}(?:,\d{3})+|\d*\.?\d+)( +[^\W\d].*|[^\W\d]{2}.*)")
_MAX_DOSE_RATIO = 2


@dataclass(frozen=True)
class GeneralizationRules:
    min_persons: int  # for a text with no coarser ancestor
    min_specific_persons: int = 0  # for a text that has one
    code_length: int | None = None  # the spec's `coarsen`, which replaces the inferred levels
    infers_levels: bool = True  # false for ids, whose spelling has no hierarchy
    merges_into_common: bool = True  # whether a truncated text may join a common text of the same spelling
    # Set for the values of items. Such a text may be a dose, and needs this many persons over all items.
    min_column_persons: int | None = None


class Generalization(NamedTuple):
    text: str
    is_truncated: bool  # false if only the letter case or the spacing differs


def generalize_texts(scopes: Mapping[str, Holders], rules: GeneralizationRules) -> dict[str, dict[str, Generalization]]:
    """For each scope, what each of its texts becomes. A text that is absent from the result is suppressed."""
    column_holders = defaultdict[str, set[int]](set)
    for holders in scopes.values():
        for text, persons in holders.items():
            column_holders[text].update(persons)
    # Plain digits have a hierarchy only in ICD-9, which is recognized by its V and E codes.
    has_digit_codes = any(map(_ICD9_LETTER_CODE.fullmatch, column_holders))
    ancestors = {text: list_ancestors(text, rules, has_digit_codes) for text in column_holders}
    allowed = None
    if rules.min_column_persons:
        allowed = {text for text, persons in column_holders.items() if len(persons) >= rules.min_column_persons}
    return {
        scope: _ScopeGeneralizer(holders, ancestors, allowed, rules).generalize() for scope, holders in scopes.items()
    }


def list_ancestors(text: str, rules: GeneralizationRules, has_digit_codes: bool = False) -> list[str | None]:
    """The text and its ancestors, from the finest level to the coarsest. None marks a level that it lacks."""
    text, levels = text.strip(), list[str | None]()
    if rules.code_length:
        levels = [text[: rules.code_length]]
    elif not rules.infers_levels:
        pass
    elif code := _CODE.fullmatch(text) or (has_digit_codes and _DIGIT_CODE.fullmatch(text)):
        category, detail = code[1], code[2] or ""
        levels = [category + detail[:length] for length in range(len(detail) + 1) if detail[:length] != "."]
    elif separators := list(_PATH_SEPARATOR.finditer(text)):
        levels = [*(text[: separator.start()] for separator in separators), text]
    elif name := _NAME.match(_PACKAGING.sub("", text)):
        levels = [name[1], name[0] if name[2] else None]
    return [text, *(levels + [None] * _LEVEL_COUNT)[_LEVEL_COUNT - 1 :: -1]]


def _is_name_prefix(text: str, key: str, rules: GeneralizationRules) -> bool:
    """A parent code or path is a value in its own right, while the first words of a name are not."""
    return not (rules.code_length or _PATH_SEPARATOR.search(text) or re.search(r"\d\d", key))


def _normalize(text: str) -> str:
    return " ".join(text.casefold().split())


class _ScopeGeneralizer:
    """Generalizes the texts of one scope. If `allowed` is given, only those texts may be results."""

    def __init__(
        self,
        holders: Holders,
        ancestors: Mapping[str, list[str | None]],
        allowed: set[str] | None,
        rules: GeneralizationRules,
    ) -> None:
        self._holders, self._ancestors, self._allowed, self._rules = holders, ancestors, allowed, rules

    def generalize(self) -> dict[str, Generalization]:
        holders, rules = self._holders, self._rules
        texts = sorted(holders, key=lambda text: (-len(holders[text]), text))  # the commonest spelling is used
        common = [text for text in texts if self._is_shared([text], 0) and self._is_allowed(text)]
        common_spellings = {_normalize(text): text for text in reversed(common)}
        result = {text: Generalization(text, False) for text in common}
        accepted_pools: list[list[str]] = []
        for level in range(_LEVEL_COUNT + 1):
            pools, children = defaultdict[str, list[str]](list), defaultdict[str, list[list[str]]](list)
            for text in (text for text in texts if text not in result and self._ancestors[text][level]):
                pools[self._get_key(text, level)].append(text)
            for pool in accepted_pools:
                children[self._get_key(pool[0], level)].append(pool)
            for key, pool in pools.items():
                is_marked = level > 0 and self._allowed is None and _is_name_prefix(pool[0], key, rules)
                if is_marked or key not in common_spellings:
                    # Coarsening the smallest accepted pool as well saves the remaining texts from suppression.
                    child = (
                        [] if self._is_shared(pool, level) else min(children[key], key=self._count_persons, default=[])
                    )
                    if pooled := self._name_pool(child + pool, level, is_marked):
                        accepted_pools = [other for other in accepted_pools if other is not child] + [child + pool]
                        result |= pooled
                        continue
                if key in common_spellings and (rules.merges_into_common or not level):
                    result |= dict.fromkeys(pool, Generalization(common_spellings[key], level > 0))
        if self._allowed is not None and rules.infers_levels:
            result |= _round_doses((text for text in texts if text not in result), common)
        return result

    def _name_pool(self, pool: list[str], level: int, is_marked: bool) -> dict[str, Generalization]:
        """What the texts of `pool` become; nothing if too few persons share them."""
        if not self._is_shared(pool, level):
            return {}
        if len(spellings := {_normalize(text) for text in pool if self._holders[text]}) == 1:
            # Renaming a single text would hide nothing.
            pool, level, is_marked = [text for text in pool if _normalize(text) in spellings], 0, False
        names = (self._ancestors[text][level] or "" for text in pool if self._holders[text])
        name = next((name for name in names if self._rules.code_length or self._is_allowed(name)), None)
        return dict.fromkeys(pool, Generalization(name + OTHER_SUFFIX * is_marked, level > 0)) if name else {}

    def _is_shared(self, pool: list[str], level: int) -> bool:
        own, *coarser = [_normalize(ancestor) for ancestor in self._ancestors[pool[0]][level:] if ancestor] or [""]
        is_specific = bool(coarser) and coarser[-1] != own
        return self._count_persons(pool) >= max(self._rules.min_persons, self._rules.min_specific_persons * is_specific)

    def _is_allowed(self, text: str) -> bool:
        return self._allowed is None or text in self._allowed

    def _count_persons(self, pool: list[str]) -> int:
        return len({person for text in pool for person in self._holders[text]})

    def _get_key(self, text: str, level: int) -> str:
        return _normalize(self._ancestors[text][level] or "")


def _round_doses(rare_texts: Iterable[str], common_texts: Iterable[str]) -> dict[str, Generalization]:
    """A rare quantity becomes the nearest common one with the same unit, if that is within a factor of two."""
    common_doses, result = defaultdict[str, list[tuple[float, str]]](list), {}
    for log_amount, unit, text in _parse_doses(common_texts):
        common_doses[unit].append((log_amount, text))
    for log_amount, unit, text in _parse_doses(rare_texts):
        distances = ((abs(log_amount - other), common_text) for other, common_text in common_doses[unit])
        distance, nearest = min(distances, default=(math.inf, ""))
        if distance < math.log(_MAX_DOSE_RATIO) - 1e-9:
            result[text] = Generalization(nearest, True)
    return result


def _parse_doses(texts: Iterable[str]) -> Iterable[tuple[float, str, str]]:
    for text in texts:
        if (match := _QUANTITY.fullmatch(text.strip())) and (amount := float(match[1].replace(",", ""))):
            yield math.log(amount), _normalize(match[2]), text
