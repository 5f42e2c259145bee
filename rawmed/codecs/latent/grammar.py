"""Decoding under the schema: an automaton over tokens that spells only what an event of its item may hold.

It allows a table's name, a known item, and then that item's columns in order, each with a value of its own kind.
Whether a number is in range, or a text of several pieces is spelt right, is left to the repair.
"""

from collections.abc import Callable, Iterable
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rawmed.codecs.latent.serialiser import text_columns
from rawmed.codecs.latent.vocabulary import END, PAD, Kind, Vocabulary, spell_number
from rawmed.cohort.layout import Table
from rawmed.tables.constraints import NO_ITEM, Allowed, Constraints

_START, _FINISHED = 0, 1


class _Field(NamedTuple):
    name: tuple[int, ...]
    optional: bool
    openings: dict[int, int]  # a value's first token -> the state inside that value


class Grammar:
    def __init__(self, vocabulary: Vocabulary, constraints: Constraints) -> None:
        self._vocabulary = vocabulary
        self._moves: list[dict[int, int]] = [{}, {}]
        for table in constraints.tables:
            self._add_table(table, constraints)
        moves = [legal or {END: _FINISHED} for legal in self._moves]
        self._counts = np.array([len(legal) for legal in moves])
        self._firsts = self._counts.cumsum() - self._counts
        self._tokens = np.fromiter(chain.from_iterable(moves), np.int64)
        self._targets = np.fromiter(chain.from_iterable(legal.values() for legal in moves), np.int64)
        self._moves.clear()

    def decode(self, features: Tensor, head: Callable[[Tensor], Tensor]) -> Tensor:
        """The likeliest legal token at each position in turn. Only events that have a choice are scored."""
        events, length, _ = features.shape
        tokens, unfinished, states = np.full((events, length), PAD), np.arange(events), np.full(events, _START)
        for position in range(length):
            moves, choosing = self._firsts[states], np.flatnonzero(self._counts[states] > 1)
            if len(choosing):
                scores = head(features[torch.from_numpy(unfinished[choosing]), position]).float().cpu().numpy()
                moves[choosing] = self._best_moves(states[choosing], scores)
            tokens[unfinished, position], states = self._tokens[moves], self._targets[moves]
            unfinished, states = unfinished[states != _FINISHED], states[states != _FINISHED]
        return torch.from_numpy(tokens).to(features.device)

    def _best_moves(self, states: np.ndarray, scores: np.ndarray) -> np.ndarray:
        counts = self._counts[states]
        starts, rows = counts.cumsum() - counts, np.repeat(np.arange(len(states)), counts)
        moves = np.arange(len(rows)) + (self._firsts[states] - starts)[rows]
        legal = scores[rows, self._tokens[moves]]
        beaten = legal < np.maximum.reduceat(legal, starts)[rows]
        return np.minimum.reduceat(np.where(beaten, len(self._tokens), moves), starts)

    def _add_table(self, table: Table, constraints: Constraints) -> None:
        by_item = constraints.allowed[table.name]
        if not by_item:
            return
        named = self._spell(_START, self._vocabulary.tokens(Kind.TABLE, table.name))
        dependent = [column.name for column in table.dependent]
        order = [dependent.index(column.name) for column in text_columns(table) if column.name != table.item]
        characters = constraints.number_characters[table.name]
        for item, allowed in by_item.items():
            fields = [self._field(dependent[at], allowed[at], characters[dependent[at]]) for at in order]
            fields = [field for field in fields if field.openings]
            spelt = self._vocabulary.tokens(Kind.COLUMN, table.item or "") + self._vocabulary.tokens(Kind.VALUE, item)
            self._offer(named if item == NO_ITEM else self._spell(named, spelt), fields)
            for place, field in enumerate(fields):
                for inside in set(field.openings.values()):
                    self._offer(inside, fields[place + 1 :])

    def _field(self, name: str, allowed: Allowed, number_characters: str) -> _Field:
        openings: dict[int, int] = {}
        if allowed.span:
            inside = self._state()
            self._moves[inside] = dict.fromkeys(spell_number("0123456789" + number_characters)[0], inside)
            openings |= self._moves[inside]
        if spellings := list(filter(None, (self._vocabulary.tokens(Kind.VALUE, text) for text in allowed.texts))):
            inside = self._state()
            self._moves[inside] = {token: inside for tokens in spellings for token in tokens[1:]}
            openings |= {tokens[0]: inside for tokens in spellings}
        return _Field(self._vocabulary.tokens(Kind.COLUMN, name), allowed.null, openings)

    def _offer(self, state: int, fields: list[_Field]) -> None:
        """From `state`, allow each field up to the first that must be there, or else the end."""
        for field in fields:
            named = self._spell(state, field.name)
            self._moves[named] |= field.openings
            if not field.optional:
                return
        self._moves[state][END] = _FINISHED

    def _spell(self, state: int, tokens: Iterable[int]) -> int:
        for token in tokens:
            if token not in self._moves[state]:
                self._moves[state][token] = self._state()
            state = self._moves[state][token]
        return state

    def _state(self) -> int:
        self._moves.append({})
        return len(self._moves) - 1
