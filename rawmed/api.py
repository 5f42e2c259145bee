"""The Python API: the same verbs as the command line.

`settings` takes the dotted keys of `--set`, such as `{"train.max_minutes": 10}`.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from numbers import Integral
from os import PathLike
from os.path import lexists
from pathlib import Path
from typing import Any, Literal, get_args

import pyarrow as pa

from rawmed import pipeline, summaries
from rawmed.cohort.store import Cohort
from rawmed.errors import RawmedError
from rawmed.evaluation.results import Group
from rawmed.runs.atomic import write_text
from rawmed.runs.folder import Run, is_run
from rawmed.runs.shards import Part
from rawmed.runs.status import stage_states
from rawmed.sampling.request import Conditions
from rawmed.spec import Spec, load_spec, preset_names, with_overrides
from rawmed.spec.loading import nested, reading_of, spec_of
from rawmed.storage.disk_usage import describe_disk_usage
from rawmed.storage.locations import is_inside
from rawmed.tables.reading import Tables
from rawmed.tables.writers import Format
from rawmed.terminal import console
lazy from rawmed.cluster import ranks, submission
lazy from rawmed.drafting.init import draft_spec
lazy from rawmed.evaluation.export import export_package
lazy from rawmed.simulation.writing import write_simulated

Location = str | PathLike[str]
Settings = Mapping[str, Any] | None
_DEMO_STAYS = 6000
_DEMO_SETTINGS = {"train.max_minutes": 2}


def init(data: Location, out: Location, *, presets: bool = True, settings: Settings = None) -> Spec:
    """Draft a spec for the tables in `data`, write it to `out`, and return it. `settings` are written into it."""
    _require(not lexists(_path(out)), f"{out} exists, and may hold your edits. Remove it, or choose another -o.")
    given = nested(settings or {})
    draft = draft_spec(_path(data), reading_of(given.pop("reading", {})), presets)
    text = draft.toml(given)
    spec = spec_of(text, "--set")
    write_text(_path(out), text)
    summaries.show_draft(draft, _path(out))
    return spec


def prepare(
    spec: Location | Spec, data: Location, out: Location, *, seed: int | None = None, settings: Settings = None
) -> Tables:
    """Select the cohort, split it by person and protect it. Returns the real training split."""
    with _new_run(spec, data, out, seed, settings).open_transaction() as folder:
        pipeline.prepare(folder)
        return _tables(folder, folder.real / "train")


def train(
    run: Location, *, stage: Literal["codec", "ar"] | None = None, seed: int | None = None, settings: Settings = None
) -> pa.Table:
    """Train the codec and then the transformer, or stop after the codec. Returns the training curves.

    Under `srun` or `torchrun`, all tasks train together.
    """
    _require(stage in (None, "codec", "ar"), "stage must be 'codec' or 'ar'.")
    folder = Run.open(_path(run))
    with ranks.joined(folder.private / "ranks"), ExitStack() as stack:
        if not ranks.leads():
            console.quiet = True
            pipeline.follow_leader(folder)
            return pa.table({})
        folder = stack.enter_context(_existing_run(run, "train.seed", seed, settings))
        pipeline.train_codec(folder) if stage == "codec" else pipeline.train_model(folder)
        ranks.leaders_text("")
        stamps = {"codec": folder.stamp("codec"), "ar": folder.stamp("model")}
    return pa.Table.from_pylist(
        [
            {"stage": name, **point}
            for name, stamp in stamps.items()
            if stamp
            for point in stamp.summary.get("history", [])
        ]
    )


def generate(
    run: Location,
    n: int | None = None,
    *,
    where: Collection[str] = (),
    attributes: Location | None = None,
    continue_from: Location | None = None,
    medications_for: Location | None = None,
    repeat: int = 1,
    out: Location | None = None,
    format: Format = "parquet",
    workers: int | None = None,
    part: str | None = None,
    seed: int | None = None,
    settings: Settings = None,
) -> Tables:
    """Write exactly `n` synthetic stays that meet `where` to `out`, by default `synthetic/`, and return them.

    With a table of `attributes`, or a folder of stays to `continue_from`, write `repeat` stays for each one given.
    Those hold the given rows, so they go to `private/conditional/`.

    For visits, `n` counts persons, `continue_from` is a table of codes to which a next visit is added, and
    `medications_for` one whose visits get medications.

    With `part="2/4"`, write every fourth shard from the second, while other tasks write the rest.
    """
    _check_request(n, format, workers)
    source, where = attributes or continue_from or medications_for, (where,) if isinstance(where, str) else tuple(where)
    given = sum(map(bool, (attributes, continue_from, medications_for)))
    _require(given <= 1, "Give only one of --attributes, --continue-from and --medications-for.")
    counted = (n is not None or part is not None) and repeat == 1
    _require(bool(source) or counted, "Give -n, or --attributes or --continue-from with --repeat.")
    _require(not (source and part), "Given stays cannot be generated in parts. Use --workers or cluster.dask.")
    _require(not source or (n is None and not where), "With given stays, use --repeat and not -n or --where.")
    _check_range("--repeat", repeat, 1, 10**6)
    conditions = Conditions(where, _path(source) if source else None, continue_from is not None, repeat)
    own = None if part is None else Part.parse(part)
    with _existing_run(run, "generate.seed", seed, settings, shared=own is not None) as folder:
        by_visit = folder.spec.by_visit
        _require(
            not (attributes if by_visit else medications_for),
            "--attributes is for stays, and --medications-for for visits.",
        )
        target = _path(out) if out else folder.private / "conditional" if source else folder.synthetic
        shareable = is_inside(target, folder.synthetic) or (
            is_inside(target, folder.path) and not is_inside(target, folder.private)
        )
        _require(
            not (source and shareable),
            f"These stays hold real rows, so they cannot go to {target}. Choose another --out.",
        )
        pipeline.generate(folder, n, target, format, workers, conditions, own)
        return _tables(folder, target)


def evaluate(
    run: Location,
    *,
    synthetic: Location | None = None,
    only: Collection[str] | None = None,
    out: Location | None = None,
    full: bool = False,
    seed: int | None = None,
    settings: Settings = None,
) -> pa.Table:
    """Score the run's synthetic tables, or any generator's, and write the report. Returns every figure."""
    named = [part.strip().lower() for part in (only.split(",") if isinstance(only, str) else only or get_args(Group))]
    groups = [group for group in get_args(Group) if group in named]
    _require(set(named) == set(groups), f"--only takes some of {', '.join(get_args(Group))}.")
    with _existing_run(run, "evaluate.seed", seed, settings) as folder:
        source, target = _path(synthetic) if synthetic else folder.synthetic, _path(out) if out else folder.report
        metrics = pipeline.evaluate(folder, source, groups, target, full)
    return pa.Table.from_pylist(
        [
            {"metric": name, "side": side, **vars(figure)}
            for name, sides in metrics.figures.items()
            for side, figure in sides.items()
        ]
    )


def export(
    run: Location, out: Location, *, override: Collection[str] = (), by: str | None = None, reports: bool = False
) -> None:
    """Write the package to hand over. It is refused unless the privacy checks passed, or are overridden by name."""
    with Run.open(_path(run)).locked() as folder:
        export_package(folder, _path(out), [override] if isinstance(override, str) else override, by, reports)


def run(
    spec: Location | Spec,
    data: Location,
    out: Location,
    n: int | None = None,
    *,
    format: Format = "parquet",
    workers: int | None = None,
    seed: int | None = None,
    settings: Settings = None,
) -> Tables:
    """Every stage in turn. Returns `n` synthetic stays, by default as many as the real cohort has."""
    _check_request(n, format, workers)
    with _new_run(spec, data, out, seed, settings).open_transaction() as folder:
        pipeline.check_generation(folder, folder.synthetic, format, Conditions())
        return _run_stages(folder, n, format, workers)


def submit(
    spec: Location | Spec,
    data: Location,
    out: Location,
    n: int | None = None,
    *,
    format: Format = "parquet",
    dry_run: bool = False,
    local: bool = False,
    seed: int | None = None,
    settings: Settings = None,
) -> pa.Table:
    """Send the unfinished stages of `run` to SLURM as a chain of jobs, or with `local` run those jobs here.

    Returns each stage's job, resources and commands. A `dry_run` writes and sends nothing.
    """
    _check_request(n, format, None)
    folder = Run(_path(out), _spec(spec, seed, settings), _path(data))
    folder.check_location()
    pipeline.check_generation(folder, folder.synthetic, format, Conditions())
    steps = submission.unfinished_steps(folder, n, format)
    if dry_run:
        sent = [(step, "") for step in steps]
    else:
        if not local:
            submission.check_slurm_available()
        folder = Run.create(folder.path, folder.spec, folder.data)
        sent = submission.submit_steps(folder, steps, local)
    return pa.Table.from_pylist(
        [
            {
                "stage": step.stage,
                "job": job,
                "resources": submission.described(folder, step),
                "commands": step.commands,
            }
            for step, job in sent
        ]
    )


def demo(
    out: Location = "rawmed-demo", n: int | None = None, *, seed: int | None = None, settings: Settings = None
) -> Tables:
    """Every stage, on the built-in simulated cohort."""
    data, settings = _path(out) / "private" / "simulated", {**_DEMO_SETTINGS, **(settings or {})}
    _check_request(n, "parquet", None)
    if is_run(_path(out)) and not Run.open(_path(out)).spec.simulated:
        raise RawmedError(f"{out} is a run on real data, which the demo would replace. Choose another --out.")
    with _new_run("simulated", data, out, seed, settings).open_transaction() as folder:
        pipeline.check_generation(folder, folder.synthetic, "parquet", Conditions())
        simulate(folder.journal.create_directory(data), _DEMO_STAYS)
        return _run_stages(folder, n, "parquet", None)


def simulate(out: Location, n: int, *, seed: int = 0, format: Literal["parquet", "csv"] = "parquet") -> None:
    """Write a simulated ICU cohort of `n` stays, which the preset `simulated` reads."""
    _check_request(n, "parquet", None)
    _check_range("--seed", seed, 0, 10**7 - 1)
    _require(format in ("parquet", "csv"), "The format must be parquet or csv.")
    write_simulated(_path(out), n, seed, format)


def status(run: Location) -> pa.Table:
    """Each stage's state. The schema's metadata has `disk_usage`: the space used, and how to free some of it."""
    folder = Run.open(_path(run))
    columns = list(zip(*stage_states(folder), strict=True))
    return pa.table(columns, names=["stage", "state", "detail"], metadata={"disk_usage": describe_disk_usage(folder)})


def _run_stages(run: Run, stay_count: int | None, file_format: Format, workers: int | None) -> Tables:
    pipeline.prepare(run)
    pipeline.generate(run, stay_count, run.synthetic, file_format, workers, Conditions())
    pipeline.evaluate(run, run.synthetic, get_args(Group), run.report)
    return _tables(run, run.synthetic)


def _path(location: Location) -> Path:
    path = Path(location).expanduser()
    return path.absolute() if ":" in str(path) else path  # Arrow parses a relative `run-12:30/...` as a URI


def _spec(spec: Location | Spec, seed: int | None, settings: Settings) -> Spec:
    """A run folder stands for its spec."""
    overrides = _with_seed(settings, "seed", seed)
    if not isinstance(spec, Spec) and str(spec).lower() not in preset_names() and is_run(_path(spec)):
        spec = Run.open(_path(spec)).spec
    if isinstance(spec, Spec):
        return with_overrides(spec, overrides)
    return load_spec(spec if isinstance(spec, str) else _path(spec), overrides)


def _new_run(spec: Location | Spec, data: Location, out: Location, seed: int | None, settings: Settings) -> Run:
    return Run.create(_path(out), _spec(spec, seed, settings), _path(data))


@contextmanager
def _existing_run(
    run: Location, seed_key: str, seed: int | None, settings: Settings, shared: bool = False
) -> Iterator[Run]:
    """A stage's own seed is set, so that `generate --seed` does not split and train again."""
    folder = Run.open(_path(run))
    folder.spec = with_overrides(folder.spec, _with_seed(settings, seed_key, seed))
    with folder.open_transaction(shared):
        yield folder


def _with_seed(settings: Settings, key: str, seed: int | None) -> dict[str, Any]:
    return {**(settings or {}), **({} if seed is None else {key: seed})}


def _tables(run: Run, folder: Path) -> Tables:
    return Tables(folder, Cohort(run.folder("cohort")))


def _check_request(n: int | None, file_format: str, workers: int | None) -> None:
    _check_range("The number of stays", n, 1, 10**9)
    _require(file_format in get_args(Format), "The format must be parquet, csv or meds.")
    _check_range("--workers", workers, 1, 4096)


def _check_range(name: str, value: int | None, minimum: int, maximum: int) -> None:
    is_valid = value is None or (isinstance(value, Integral) and minimum <= value <= maximum)
    _require(is_valid, f"{name} must be an integer between {minimum:,} and {maximum:,}, got {value!r}.")


def _require(holds: bool, message: str) -> None:
    if not holds:
        raise RawmedError(message)
