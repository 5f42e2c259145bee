"""Which attributes the synthetic stays get: any, those that meet `--where`, or those of a given table."""

import operator
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rawmed.codecs.direct.values import Values
from rawmed.cohort.layout import PERSON, Column, Role
from rawmed.cohort.numbers import figure_in
from rawmed.cohort.store import Cohort
from rawmed.errors import RawmedError, did_you_mean
from rawmed.kernels.constrained_draw import Randomness, uniform
from rawmed.models.attributes import NOT_GIVEN, AttributeModel
from rawmed.spec.conditions import Condition, parse_condition, redact_condition

_OPERATORS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_LEAST_SHARE = 0.001  # of training stays, below which drawing until one matches would take too long
_ROWS_AT_ONCE, _MOST_DRAWS, _CANDIDATES = 16_384, 200_000, 64
_ATTRIBUTE_SEED = 2**32  # keeps these random numbers apart from the events'


def check_conditions(where: Sequence[str], cohort: Cohort, min_persons: int) -> None:
    """Refuse what cannot be met, or would describe too few real persons. It needs no model, so it comes first."""
    stays = cohort.events("train", cohort.layout.stays)
    matching = np.ones(len(stays), bool)
    for text in where:
        column, condition = parsed(text, cohort)
        matching &= _meets(stays[column.name].to_pylist(), condition)
    asked = f"--where on {', '.join(dict.fromkeys(parsed(text, cohort)[0].name for text in where))}"
    persons = len(np.unique(stays[PERSON].to_numpy()[matching]))
    if not persons:
        raise RawmedError(
            f"No training stay meets {asked}, once rare values are masked. Check the spelling, or widen the condition."
        )
    if persons < min_persons or matching.mean() < _LEAST_SHARE:
        raise RawmedError(
            f"Too few training persons meet {asked}: it takes {min_persons}, and {_LEAST_SHARE:.1%} of the stays. "
            "Widen the condition."
        )


def redact_conditions(where: Sequence[str], cohort: Cohort) -> list[str]:
    """For the manifest. A value that a `!=` excludes is shown only if the protected training stays have it."""
    texts = []
    for text in where:
        column, condition = parsed(text, cohort)
        cells = cohort.events("train", cohort.layout.stays, [column.name])[0].unique().to_pylist()
        texts.append(text if _meets(cells, condition._replace(operator="=")).any() else redact_condition(text))
    return texts


def parsed(text: str, cohort: Cohort) -> tuple[Column, Condition]:
    try:
        condition = parse_condition(text)
    except ValueError as error:
        raise RawmedError(f"--where: {error}.") from None
    table = cohort.layout.stays
    for rule in cohort.regularities[table.name].formulas:  # a length of stay stands for the end that it derives from
        if table.column(rule.column).role == Role.DERIVED and rule.column.casefold() == condition.column.casefold():
            if np.isfinite(figure_in(condition.operand)):
                condition = condition._replace(operand=str(figure_in(condition.operand) / rule.constant))
            condition = condition._replace(column=rule.factors[0])
    names = {column.name.casefold(): column for column in table.generated}
    if condition.column.casefold() not in names:
        known = [column.name for column in table.generated]
        raise RawmedError(
            f"--where: '{condition.column}' is not a stay attribute.{did_you_mean(condition.column, known)} "
            f"stays.attributes lists: {', '.join(known) or 'none'}."
        )
    if condition.operator not in ("=", "!=") and np.isnan(figure_in(condition.operand)):
        raise RawmedError(f"--where: {condition.column} {condition.operator} needs a number.")
    return names[condition.column.casefold()], condition


def _meets(cells: Sequence[str | None], condition: Condition) -> NDArray[np.bool_]:
    """A null meets nothing. Text is compared in any letter case."""
    compare, wanted = _OPERATORS[condition.operator], figure_in(condition.operand)
    as_text = np.isnan(wanted) or (condition.quoted and condition.operator in ("=", "!="))

    def meets(cell: str) -> bool:
        return compare(cell.casefold(), condition.operand.casefold()) if as_text else compare(figure_in(cell), wanted)

    verdicts = {cell: cell is not None and meets(cell) for cell in set(cells)}
    return np.array([verdicts[cell] for cell in cells], bool)


class AttributeSampler:
    def __init__(self, model: AttributeModel, where: Sequence[tuple[Column, Condition]], seed: int) -> None:
        self.model, self._seed = model, seed + _ATTRIBUTE_SEED
        table, spellings = model.codec.vocabulary.tables[0], _spellings(model.codec.values)
        self.columns, self.conditioned = len(table.generated), [column.name for column, _ in where]
        self._allowed = torch.ones(self.columns, len(spellings), dtype=torch.bool)
        for column, condition in where:
            self._allowed[table.generated.index(column)] &= torch.from_numpy(_meets(spellings, condition))

    @torch.inference_mode()
    def draw(self, streams: NDArray[np.int64]) -> Tensor:
        """For each random stream, the first draw that meets the conditions."""
        ids, waiting, done, tries = torch.zeros(len(streams), self.columns).long(), torch.arange(len(streams)), 0, 1
        while len(waiting):
            if done > _MOST_DRAWS:
                raise RawmedError("The model hardly ever draws stays that meet --where. Widen it, or train longer.")
            drawn = self._candidates(
                torch.from_numpy(streams)[waiting], torch.full_like(ids[waiting], NOT_GIVEN), done, tries
            )[0]
            meets = self._allowed[torch.arange(self.columns), drawn].all(2)
            ids[waiting] = drawn[torch.arange(len(waiting)), meets.long().argmax(1)]
            waiting, done = waiting[~meets.any(1)], done + tries
            tries = max(1, min(4 * tries, _ROWS_AT_ONCE // max(1, len(waiting))))
        return ids

    @torch.inference_mode()
    def complete(self, streams: NDArray[np.int64], given: Tensor) -> Tensor:
        """Fill in what is NOT_GIVEN: of several draws, one is chosen by how likely it makes the given cells."""
        chosen = []
        for part in torch.arange(len(given)).split(_ROWS_AT_ONCE // _CANDIDATES):
            own = torch.from_numpy(streams)[part]
            drawn, errors = self._candidates(own, given[part], 0, _CANDIDATES)
            threshold = uniform(Randomness(self._seed, own, torch.full_like(own, -1)))[:, None]
            chosen.append(drawn[torch.arange(len(part)), ((-errors).softmax(1).cumsum(1)[:, :-1] <= threshold).sum(1)])
        return torch.cat(chosen)

    def _candidates(self, streams: Tensor, given: Tensor, first: int, count: int) -> tuple[Tensor, Tensor]:
        counters = (first + torch.arange(count)).repeat(len(streams)) * 2 * self.columns
        random = Randomness(self._seed, streams.repeat_interleave(count), counters)
        ids, errors = self.model.draw(given.repeat_interleave(count, 0), random)
        return ids.view(len(streams), count, self.columns), errors.view(len(streams), count)


def _spellings(values: Values) -> list[str | None]:
    return [None, *values.texts, *(np.format_float_positional(number, trim="-") for number in values.numbers)]
