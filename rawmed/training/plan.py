"""Sizes chosen for the cohort and the hardware are recorded once, so that a run resumes on any machine."""

from pathlib import Path

from pydantic import BaseModel

from rawmed.cluster import ranks
from rawmed.runs.atomic import write_text

PLAN = "plan.json"


def planned[Plan: BaseModel](folder: Path, proposal: Plan) -> Plan:
    """The recorded plan, or else the leading rank's `proposal`."""
    path = folder / PLAN
    if ranks.leads() and not path.exists():
        write_text(path, proposal.model_dump_json(indent=1))
    return proposal.model_validate_json(ranks.leaders_text(path.read_text("utf-8") if ranks.leads() else ""))


def read_plan[Plan: BaseModel](folder: Path, kind: type[Plan]) -> Plan:
    return kind.model_validate_json((folder / PLAN).read_bytes())
