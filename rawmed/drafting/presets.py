"""Recognising the layouts that the presets describe."""

from rawmed.cohort.files import DataFolder
from rawmed.cohort.headers import read_header
from rawmed.cohort.sql import Database
from rawmed.errors import RawmedError
from rawmed.spec import Spec, load_spec, preset_names
from rawmed.spec.tables import Reading


def recognised(db: Database, data: DataFolder, reading: Reading) -> tuple[str, Spec] | None:
    """Where a folder fits presets of both kinds, the one for events counts."""
    for name, spec in sorted(((name, load_spec(name)) for name in preset_names()), key=lambda pair: pair[1].by_visit):
        if all(map(data.has, spec.files)) and _has_columns(db, data, spec, reading):
            return name, spec
    return None


def _has_columns(db: Database, data: DataFolder, spec: Spec, reading: Reading) -> bool:
    wanted = [(spec.stays.file, spec.stays.id)]
    wanted += [(file, name) for file, events in spec.events.items() for name in (events.time, events.item) if name]
    try:
        return all(read_header(db, data.find(file), column, "", reading) for file, column in wanted)
    except RawmedError:
        return False
