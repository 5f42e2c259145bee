"""Applying generalization and identifier suppression to the texts of a database table."""

from collections import defaultdict
from itertools import chain
from statistics import fmean

import pyarrow as pa

from rawmed.cohort.sql import Database
from rawmed.privacy.generalization import GeneralizationRules, generalize_texts
from rawmed.privacy.identifiers import find_identifier_cells

_SAMPLE_SIZE = 5
_SCHEMA = pa.schema(
    {
        "scope": pa.string(),
        "text": pa.string(),
        "safe": pa.string(),
        "is_truncated": pa.bool_(),
        "is_identifier": pa.bool_(),
    }
)


def fit_categories(db: Database, holders: str, column_name: str, rules: GeneralizationRules) -> None:
    """Create the view `categories`, with a row for each text that enough persons share or that can be generalized.

    `holders` is SQL for (scope, text, person) rows, in which `person` is null outside the training split.
    """
    scopes = defaultdict[str, dict[str, list[int]]](dict)
    persons = "coalesce(list(DISTINCT person) FILTER (person IS NOT NULL), [])"
    query = f"SELECT scope, text, {persons} FROM {holders} WHERE text IS NOT NULL GROUP BY ALL"
    for scope, text, text_persons in db.execute(query).fetchall():
        scopes[scope][text] = text_persons
    rows = [
        (scope, text, *result)
        for scope, results in generalize_texts(scopes, rules).items()
        for text, result in results.items()
    ]
    is_identifier = _find_identifiers([(text, safe) for _, text, safe, _ in rows], column_name)
    records = [dict(zip(_SCHEMA.names, (*row, is_identifier[row[2]]), strict=True)) for row in rows]
    db.register("categories", pa.Table.from_pylist(records, _SCHEMA))


def _find_identifiers(pairs: list[tuple[str, str]], column_name: str) -> dict[str, bool]:
    """By result. A part of an identifier, such as the given name of several persons, is found from its source texts."""
    sources = defaultdict[str, list[str]](list)
    for text, safe in sorted(set(pairs)):
        sources[safe].append(text)
    samples = {safe: texts[:_SAMPLE_SIZE] for safe, texts in sources.items()}
    texts = sorted({*samples, *chain.from_iterable(samples.values())})
    flags = dict(zip(texts, find_identifier_cells(texts, column_name), strict=True))
    return {
        safe: flags[safe] or (safe not in sources[safe] and fmean(flags[text] for text in sample) > 0.5)
        for safe, sample in samples.items()
    }
