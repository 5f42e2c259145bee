"""Reusing an archived stage when its settings return, and announcing a stage that must be made again."""

from collections.abc import Callable

from rawmed.runs.folder import Run
from rawmed.runs.stages import Stage, Stamp
from rawmed.terminal import say


def restore_training_stage(run: Run, stage: Stage) -> None:
    if not run.stamp(stage) and (inputs := run.inputs(stage)):
        restore_stage(run, stage, lambda archived: archived.inputs == inputs)


def restore_stage(run: Run, stage: Stage, has_expected_inputs: Callable[[Stamp], bool]) -> bool:
    """Activate the newest archived stage that has the current settings. Returns whether there was one."""
    for directory, stamp in run.stages.list_archived(stage):
        if has_expected_inputs(stamp) and stamp.matches(stage, run.spec, stamp.inputs):
            run.stages.activate(stage, directory)
            say(f"Reusing the {stage} that was made earlier with these settings.")
            return True
    return False


def announce_rebuild(run: Run, stage: Stage) -> None:
    if active := run.stages.get_active(stage):
        action = "prepared" if stage == "cohort" else "trained"
        message = f"The {stage} is {action} again, since it was {active.stamp.explain_mismatch(stage, run.spec)}."
        if stage != "model" and run.stages.get_active("model"):
            message += " The model may have to be trained again too."
        say(f"{message} The current {stage} is kept in private/stages.", "yellow")
