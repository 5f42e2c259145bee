"""Whether a directory has the synthetic tables that the run's current model and settings give."""

from pathlib import Path

from rawmed.runs.folder import Run
from rawmed.runs.stages import digest_of, file_digest
from rawmed.tables.manifest import Manifest


def generation_stamp(run: Run) -> str:
    """Names the model and settings that synthetic stays come from."""
    spec = run.spec
    settings = spec.generate.model_dump(exclude_defaults=True, exclude={"seed"})
    origin = run.get_digest("model"), run.get_split_digest(), run.public_name
    return digest_of(origin, settings, spec.seed_of(spec.generate), spec.privacy.filter_copies)[:16]


def is_generated(run: Run, directory: Path, stay_count: int, conditions_digest: str, file_format: str) -> bool:
    manifest, expected = Manifest.read(directory), (generation_stamp(run), conditions_digest, stay_count, file_format)
    if manifest is None or (manifest.stamp, manifest.request, manifest.stays, manifest.file_format) != expected:
        return False
    try:
        return all(file_digest(directory / name) == checksum for name, checksum in manifest.checksums.items())
    except FileNotFoundError:
        return False
