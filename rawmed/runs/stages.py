"""Stages, and the stamp that says from which settings and inputs a finished one was made."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from rawmed.spec import Spec
from rawmed.spec.loading import flatten_document
from rawmed.storage.formats import RUN_FORMAT, StoredSpec

Stage = Literal["cohort", "codec", "model"]
STAMP = "stamp.json"
STARTED = "started.json"  # the stamp of a stage whose training has begun


def get_selection_settings(spec: Spec) -> dict[str, Any]:
    """The settings that decide the real tables and their split."""
    settings = spec.model_dump(include={"reading", "stays", "cohort", "codes", "notes", "seed"})
    settings["visits"] = spec.visits.model_dump(include={"order", "splits"})
    return settings | {"window_hours": spec.window, "events": list(spec.events.items())}


def get_stage_settings(stage: Stage, spec: Spec) -> dict[str, Any]:
    """By dotted key, the settings that a stage's result depends on, apart from those of earlier stages."""
    # Codecs and models read the privacy settings too, also where those leave the cohort's files unchanged.
    settings: dict[str, Any] = {"privacy": spec.privacy.model_dump(exclude={"filter_copies"})}
    training = {"method": spec.method, "train.max_minutes": spec.train.max_minutes}
    training["train.seed"] = spec.seed_of(spec.train)
    if stage == "cohort":
        settings |= get_selection_settings(spec) | {"visits.most_codes": spec.visits.most_codes}
    elif stage == "model":
        settings |= training | {"model": spec.model}
        if spec.by_visit:
            settings |= {"visits": spec.visits, "reports": spec.reports}
        elif spec.method == "latent":
            settings["time"] = spec.time
    elif spec.by_visit:
        settings["reports.backbone"] = spec.reports.backbone
    elif spec.method == "direct":
        settings["method"] = spec.method
    else:
        settings |= training | {"codec": spec.codec}
        settings["time.resolution_minutes"] = None if spec.time.separation else spec.time.resolution_minutes
    return {".".join(keys): value for keys, value in flatten_document(to_jsonable_python(settings))}


class Stamp(BaseModel):
    """It keeps the whole spec and not a hash of it, so settings added by a later release leave it current."""

    format: int = 1  # format 1 did not store it
    spec: StoredSpec
    inputs: Any  # the source files' versions, or the digest of the stage before
    digest: str = ""  # of what the stage wrote
    summary: dict[str, Any] = {}

    @classmethod
    def read(cls, path: Path) -> Self | None:
        return cls.model_validate_json(path.read_bytes()) if path.exists() else None

    def get_fingerprint(self, stage: Stage) -> str:
        return digest_of(self.format, get_stage_settings(stage, self.spec), self.inputs)[:16]

    def matches(self, stage: Stage, spec: Spec, inputs: Any) -> bool:
        return (self.format, self.inputs) == (RUN_FORMAT, inputs) and not self._list_changed_settings(stage, spec)

    def explain_mismatch(self, stage: Stage, spec: Spec) -> str:
        """Why the stage is out of date under `spec`. It names settings but not their values, which can be real."""
        if self.format < RUN_FORMAT:
            return "made by an earlier release, whose privacy rules let rare values through"
        if keys := self._list_changed_settings(stage, spec):
            return f"made with other settings ({', '.join(keys[:5])}{', ...' * (len(keys) > 5)})"
        return "made from other source files" if stage == "cohort" else "made from another cohort or codec"

    def _list_changed_settings(self, stage: Stage, spec: Spec) -> list[str]:
        stored, current = get_stage_settings(stage, self.spec), get_stage_settings(stage, spec)
        return [key for key in current | stored if stored.get(key) != current.get(key)]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest_of(*values: Any, files: Iterable[Path] = ()) -> str:
    described = json.dumps([values, [file_digest(path) for path in sorted(files) if path.is_file()]], sort_keys=True)
    return hashlib.sha256(described.encode()).hexdigest()
