"""The prepared cohort on disk: the protected event table that every later stage reads."""

from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from rawmed.cohort.layout import Layout, Table
from rawmed.cohort.ledger import Ledger
from rawmed.cohort.rules import Regularities
from rawmed.spec.settings import Privacy

REGULARITIES = TypeAdapter(dict[str, Regularities])


class Cohort:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.layout_path = folder / "layout.json"
        self.ledger_path = folder / "ledger.json"
        self.caps_path = folder / "caps.parquet"
        self.regularities_path = folder / "regularities.json"

    @cached_property
    def layout(self) -> Layout:
        return Layout.model_validate_json(self.layout_path.read_bytes())

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger.model_validate_json(self.ledger_path.read_bytes())

    @cached_property
    def regularities(self) -> dict[str, Regularities]:
        return REGULARITIES.validate_json(self.regularities_path.read_bytes())

    def scale_privacy(self, privacy: Privacy) -> Privacy:
        """The thresholds that apply to this cohort."""
        return privacy.scale_to_cohort(self.ledger.splits["train"].persons)

    def events_path(self, split: str, table: Table) -> Path:
        return self.folder / split / f"{table.name}.parquet"

    def types_path(self, name: str) -> Path:
        return self.folder / "types" / f"{name}.parquet"

    def dictionary_path(self, name: str) -> Path:
        return self.folder / "dictionaries" / f"{name}.parquet"

    def events(self, split: str, table: Table, columns: list[str] | None = None) -> pa.Table:
        """Stay, minute, protected cells as text and person, in order of stay and time."""
        return pq.read_table(self.events_path(split, table), columns=columns)

    def source_schema(self, name: str) -> pa.Schema:
        return _nullable(pq.read_schema(self.types_path(name)))

    def get_output_schemas(self) -> dict[str, pa.Schema]:
        """The schema of every table that `generate` writes, by name."""
        directories = self.types_path("").parent, self.dictionary_path("").parent
        paths = [path for directory in directories for path in directory.glob("*.parquet")]
        return {path.stem: _nullable(pq.read_schema(path)) for path in paths}

    def dictionary(self, name: str) -> pa.Table:
        rows = pq.read_table(self.dictionary_path(name))
        return rows.cast(_nullable(rows.schema))

    def labels(self, table: Table) -> dict[str, str]:
        """The dictionary's label for each item, by the item's text."""
        if table.dictionary is None:
            return {}
        rows = self.dictionary(table.dictionary.name)
        keys, labels = (
            rows[name].cast(pa.string()).to_pylist() for name in (table.dictionary.key, table.dictionary.label)
        )
        return {key: label for key, label in zip(keys, labels, strict=True) if key and label}


def _nullable(schema: pa.Schema) -> pa.Schema:
    return pa.schema(zip(schema.names, schema.types, strict=True))
