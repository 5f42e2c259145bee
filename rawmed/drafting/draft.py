"""A spec in the making, and its text."""

from dataclasses import dataclass, field
from typing import Any

import tomlkit
from pydantic import BaseModel
from tomlkit.items import Item

Section = dict[str, Any]
_LINE = 110


@dataclass
class Draft:
    top: Section = field(default_factory=dict)
    stays: Section = field(default_factory=dict)
    events: dict[str, Section] = field(default_factory=dict)
    tasks: dict[str, Section] = field(default_factory=dict)
    preset: str | None = None
    for_visits: str | None = None  # a preset that would read the same tables as visits
    doubts: dict[str, list[str]] = field(default_factory=dict)  # by table
    withheld: dict[str, dict[str, str]] = field(default_factory=dict)  # table -> column -> why it is left null
    left_out: dict[str, str] = field(default_factory=dict)  # table -> why

    def doubt(self, table: str, text: str) -> None:
        self.doubts.setdefault(table, []).append(text)

    def withhold(self, table: str, column: str, reason: str) -> None:
        self.withheld.setdefault(table, {})[column] = reason

    def withheld_lines(self, table: str) -> list[str]:
        reasons: dict[str, list[str]] = {}
        for column, reason in self.withheld.get(table, {}).items():
            reasons.setdefault(reason, []).append(column)
        return [f"{', '.join(columns)}: {reason}" for reason, columns in reasons.items()]

    def toml(self, settings: Section) -> str:
        """`settings` are the user's, and win."""
        for name, value in settings.items():
            own = {"stays": self.stays, "events": self.events, "tasks": self.tasks}.get(name)
            _merge(self.top if own is None else own, {name: value} if own is None else value)
        parts = [_comments(["Drafted by `rawmed init`. It runs as it is; docs/spec.md explains every key."])]
        parts[0] += _comments([f"Left out: {table} ({why})." for table, why in self.left_out.items()])
        parts[0] += _lines({key: value for key, value in self.top.items() if not isinstance(value, dict)})
        parts += [f"[{_key(key)}]\n{_lines(value)}" for key, value in self.top.items() if isinstance(value, dict)]
        sections = [("stays", self.stays["file"], self.stays)]
        sections += [(f"events.{_key(file)}", file, section) for file, section in self.events.items()]
        for title, table, section in sections:
            remarks = [f"Check: {doubt}" for doubt in self.doubts.get(table, [])]
            remarks += [f"Left null: {line}." for line in self.withheld_lines(table)]
            parts.append(f"[{title}]\n{_comments(remarks)}{_lines(section)}")
        return "\n".join(parts + [f"[tasks]\n{_lines(self.tasks)}"] * bool(self.tasks))


def _merge(section: Section, changes: Section) -> None:
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(section.get(key), dict):
            _merge(section[key], value)
        else:
            section[key] = value


def _comments(texts: list[str]) -> str:
    """A name with a line break in it must not end its comment."""
    return "".join("# " + "".join(letter if letter.isprintable() else " " for letter in text) + "\n" for text in texts)


def _key(name: str) -> str:
    return tomlkit.key(name).as_string()


def _lines(section: Section) -> str:
    return "".join(f"{_key(key)} = {_spelt(value)}\n" for key, value in section.items() if value not in (None, [], {}))


def _spelt(value: Any) -> str:
    line = _inline(value).as_string()
    if len(line) <= _LINE or not isinstance(value, list):
        return line
    lines = [""]
    for entry in (_inline(entry).as_string() for entry in value):
        lines += [""] * (len(lines[-1]) + len(entry) > _LINE)
        lines[-1] += f" {entry},"
    return "[\n" + "".join(f"   {line}\n" for line in lines if line) + "]"


def _inline(value: Any) -> Item:
    if isinstance(value, BaseModel):
        return _inline(value.model_dump())
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update({key: _inline(own) for key, own in value.items() if own not in (None, [], {})})
        return table
    if isinstance(value, list):
        array = tomlkit.array()
        array.extend(map(_inline, value))
        return array
    return tomlkit.item(value)
