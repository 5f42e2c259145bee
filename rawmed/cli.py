"""The command line: a thin layer over the API."""

import shlex
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import rawmed
from rawmed.cluster import preemption
lazy from rawmed.spec.loading import parse_override

app = typer.Typer(
    help="Learn from a hospital's tables, and write new patients in the same schema.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

SpecName = Annotated[
    str, typer.Argument(metavar="SPEC", help="A TOML file, or a preset such as eicu, mimic-iv or challenge-2012.")
]
RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
Data = Annotated[Path, typer.Option(help="The folder with the real tables.")]
NewRun = Annotated[Path, typer.Option("--out", help="The run folder. Giving it again resumes the run.")]
Stays = Annotated[int, typer.Option("-n", help="The number of stays.")]
OptionalStays = Annotated[int | None, typer.Option("-n", help="Synthetic stays; by default as many as the real ones.")]
Format = Annotated[
    Literal["parquet", "csv", "meds"], typer.Option("--format", case_sensitive=False, help="The file format.")
]
Workers = Annotated[int | None, typer.Option(help="Processes that generate; by default one a core.")]
Seed = Annotated[int | None, typer.Option(help="The random seed.")]
Set = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. Repeatable.")]


@app.command()
def demo(out: NewRun = Path("rawmed-demo"), n: OptionalStays = None, seed: Seed = None, sets: Set = None) -> None:
    """Do everything, on a built-in simulated cohort."""
    rawmed.demo(out, n, seed=seed, settings=_settings(sets))


@app.command()
def init(
    data: Annotated[Path, typer.Argument(metavar="DATA_DIR", help="The folder with the real tables.")],
    out: Annotated[Path, typer.Option("-o", "--out", help="The spec file to write.")] = Path("spec.toml"),
    presets: Annotated[bool, typer.Option(help="Use what a preset knows, if the tables have its layout.")] = True,
    sets: Set = None,
) -> None:
    """Draft a spec from a folder of tables."""
    rawmed.init(data, out, presets=presets, settings=_settings(sets))


@app.command()
def run(
    spec: SpecName,
    data: Data,
    out: NewRun,
    n: OptionalStays = None,
    file_format: Format = "parquet",
    workers: Workers = None,
    seed: Seed = None,
    sets: Set = None,
) -> None:
    """Prepare, train, generate and evaluate."""
    rawmed.run(spec, data, out, n, format=file_format, workers=workers, seed=seed, settings=_settings(sets))


@app.command()
def submit(
    spec: SpecName,
    data: Data,
    out: NewRun,
    n: OptionalStays = None,
    file_format: Format = "parquet",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the jobs, and send none.")] = False,
    local: Annotated[bool, typer.Option("--local", help="Run the jobs on this machine, and wait for them.")] = False,
    seed: Seed = None,
    sets: Set = None,
) -> None:
    """Send the unfinished stages to SLURM, as a chain of jobs."""
    options: dict[str, Any] = {"dry_run": dry_run, "local": local, "seed": seed, "settings": _settings(sets)}
    jobs = rawmed.submit(spec, data, out, n, format=file_format, **options).to_pylist()
    for job in jobs:
        fate = "would be sent" if dry_run else f"job {job['job']}" + ("" if job["commands"] else ", sent earlier")
        typer.echo(f"{job['stage']}: {fate} ({job['resources']})")
        for command in job["commands"] if dry_run else ():
            typer.echo(f"  rawmed {shlex.join(command)}")
    typer.echo(f"To see where it stands: rawmed status {shlex.quote(str(out))}" if jobs else "Every stage is done.")


@app.command()
def prepare(spec: SpecName, data: Data, out: NewRun, seed: Seed = None, sets: Set = None) -> None:
    """Select the cohort, split it by person and protect rare values."""
    rawmed.prepare(spec, data, out, seed=seed, settings=_settings(sets))


@app.command()
def train(
    run: RunFolder,
    stage: Annotated[Literal["codec", "ar"] | None, typer.Option(help="Stop after this stage.")] = None,
    seed: Seed = None,
    sets: Set = None,
) -> None:
    """Train the event codec and the transformer."""
    rawmed.train(run, stage=stage, seed=seed, settings=_settings(sets))


@app.command()
def generate(
    run: RunFolder,
    n: Annotated[int | None, typer.Option("-n", help="The number of stays.")] = None,
    where: Annotated[
        list[str] | None, typer.Option(help='A condition on attributes, such as "age>=65". Repeatable.')
    ] = None,
    attributes: Annotated[Path | None, typer.Option(help="A table of attributes, a row for each stay wanted.")] = None,
    continue_from: Annotated[Path | None, typer.Option(help="Stays with their first events, or visits' codes.")] = None,
    medications_for: Annotated[Path | None, typer.Option(help="A table of visits' symptoms and diagnoses.")] = None,
    repeat: Annotated[int, typer.Option(help="Stays to write for each one given.")] = 1,
    out: Annotated[Path | None, typer.Option(help="Where to write; by default RUN/synthetic.")] = None,
    file_format: Format = "parquet",
    workers: Workers = None,
    part: Annotated[str | None, typer.Option(metavar="I/K", help="Be task I of a job array of K.")] = None,
    seed: Seed = None,
    sets: Set = None,
) -> None:
    """Write synthetic stays."""
    rawmed.generate(
        run,
        n,
        where=where or (),
        attributes=attributes,
        continue_from=continue_from,
        medications_for=medications_for,
        repeat=repeat,
        out=out,
        format=file_format,
        workers=workers,
        part=part,
        seed=seed,
        settings=_settings(sets),
    )


@app.command()
def evaluate(
    run: RunFolder,
    synthetic: Annotated[Path | None, typer.Option(help="Any generator's tables; by default RUN/synthetic.")] = None,
    only: Annotated[str | None, typer.Option(help="Some of fidelity,temporal,utility,privacy.")] = None,
    out: Annotated[Path | None, typer.Option(help="Where to write; by default RUN/report.")] = None,
    full: Annotated[bool, typer.Option("--full", help="Add the slow metrics: the LSTM and the text model.")] = False,
    seed: Seed = None,
    sets: Set = None,
) -> None:
    """Report how real, useful and safe synthetic tables are."""
    rawmed.evaluate(run, synthetic=synthetic, only=only, out=out, full=full, seed=seed, settings=_settings(sets))


@app.command()
def export(
    run: RunFolder,
    out: Annotated[Path, typer.Argument(metavar="DIR")],
    override: Annotated[
        list[str] | None,
        typer.Option(help="Export although the privacy checks are: failed, inconclusive, not-run or other-data."),
    ] = None,
    by: Annotated[str | None, typer.Option(metavar="NAME", help="Who overrides; the datasheet records it.")] = None,
    reports: Annotated[bool, typer.Option("--with-reports", help="Include the visits' written reports.")] = False,
) -> None:
    """Write the package to hand over, if the privacy checks passed."""
    rawmed.export(run, out, override=override or (), by=by, reports=reports)
    typer.echo(f"Exported to {out}. Hand over this folder, and never the run's own.")


@app.command()
def status(run: RunFolder) -> None:
    """Show where a run stands."""
    states = rawmed.status(run)
    for row in states.to_pylist():
        detail = row["detail"].replace("\n", "\n    ")
        typer.echo(f"{row['stage']:<17} {row['state']:<12} {detail}".rstrip())
    typer.echo(states.schema.metadata[b"disk_usage"].decode())


@app.command()
def simulate(
    out: Annotated[Path, typer.Argument(metavar="DIR")],
    n: Stays = 2000,
    seed: Annotated[int, typer.Option()] = 0,
    file_format: Annotated[Literal["parquet", "csv"], typer.Option("--format", case_sensitive=False)] = "parquet",
) -> None:
    """Write a simulated ICU cohort, for the preset `simulated`."""
    rawmed.simulate(out, n, seed=seed, format=file_format)
    typer.echo(f"Wrote {n:,} simulated stays to {out}. No real person is in them.")


def _settings(sets: list[str] | None) -> dict[str, Any]:
    return dict(map(parse_override, sets or []))


def main() -> None:
    preemption.stop_on_signals()
    try:
        app()
    except Exception as error:
        if preemption.requested():  # the signal broke off a query or a worker
            preemption.stop()
        if isinstance(error, OSError):
            sys.exit(f"error: {error}. Put that right and run the command again; finished work is kept.")
        if isinstance(error, rawmed.RawmedError):
            sys.exit(f"error: {error}")
        raise
