"""The templates. In a page, every value is escaped."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from rawmed.evaluation.report import charts, glossary
from rawmed.evaluation.report.attrition import format_attrition
from rawmed.evaluation.suppression import round_outward


def render(template: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("rawmed.evaluation.report", "templates"),
        autoescape=select_autoescape(["html.jinja"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        glossary=glossary, charts=charts, format_attrition=format_attrition, round_outward=round_outward
    )
    return environment.get_template(template).render(values)
