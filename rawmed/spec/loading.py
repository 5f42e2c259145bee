"""From a preset's name or a TOML file, plus `key=value` overrides, to a validated spec."""

import tomllib
from collections.abc import Iterator, Mapping
from copy import deepcopy
from functools import reduce
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from rawmed.errors import RawmedError, did_you_mean
from rawmed.spec.root import Spec
from rawmed.spec.tables import Reading

_HERE = Path(__file__).parent
Overrides = Mapping[str, Any]


def preset_names() -> list[str]:
    return sorted(path.stem for path in (_HERE / "presets").glob("*.toml"))


def load_spec(source: str | Path, overrides: Overrides | None = None) -> Spec:
    is_preset = isinstance(source, str) and source.lower() in preset_names()
    path = _HERE / "presets" / f"{str(source).lower()}.toml" if is_preset else Path(source)
    if not path.is_file():
        raise RawmedError(
            f"'{source}' is neither a spec file nor a preset ({', '.join(preset_names())})."
            + did_you_mean(str(source), preset_names())
        )
    return _resolved(_overridden(_read_toml(path), overrides or {}), str(source))


def spec_of(text: str, origin: str) -> Spec:
    return _resolved(tomllib.loads(text), origin)


def nested(overrides: Overrides) -> dict[str, Any]:
    return _overridden({}, overrides)


def reading_of(section: Any) -> Reading:
    """The `reading` settings, checked before there is a spec to hold them."""
    return _validated({"stays": {"file": "a", "id": "a"}, "events": {"b": {}}, "reading": section}, "--set").reading


def _resolved(document: dict[str, Any], origin: str) -> Spec:
    if document.get("size") == "paper":
        document = _overridden(_read_toml(_HERE / "paper.toml"), dict(flatten_document(document)))
    return _validated(document, origin)


def with_overrides(spec: Spec, overrides: Overrides) -> Spec:
    """The spec of an existing run with some settings changed."""
    document = spec.model_dump()
    size = overrides.get("size", spec.size)
    if size != spec.size:
        paper = dict(flatten_document(_read_toml(_HERE / "paper.toml")))
        defaults = {key: reduce(getattr, key[1:], Spec.model_fields[key[0]].default) for key in paper}
        document = _overridden(document, paper if size == "paper" else defaults)
    return _validated(_overridden(document, overrides), "--set")


def parse_override(text: str) -> tuple[str, Any]:
    """Split `key=value`. The value is read as TOML where it is TOML, and is plain text otherwise."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not key:
        raise RawmedError(f"--set takes key=value, such as train.max_minutes=10; got '{text}'.")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, None if value.lower() == "none" else value


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise RawmedError(f"{path} is not valid UTF-8 TOML: {error}.") from None


def flatten_document(document: Mapping[str, Any]) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in document.items():
        if isinstance(value, dict) and value:
            yield from (((key, *path), leaf) for path, leaf in flatten_document(value))
        else:
            yield (key,), value


def _overridden(document: dict[str, Any], overrides: Mapping[Any, Any]) -> dict[str, Any]:
    document = deepcopy(document)
    for key, value in overrides.items():
        *parents, leaf = key.split(".") if isinstance(key, str) else key
        section = document
        for parent in parents:
            if section.get(parent) is None:
                section[parent] = {}
            section = section[parent]
            if not isinstance(section, dict):
                raise RawmedError(f"There is no setting '{key}': '{parent}' takes a value, not further keys.")
        section[leaf] = value
    return document


def _validated(document: dict[str, Any], origin: str) -> Spec:
    try:
        return Spec.model_validate(document)
    except ValidationError as error:
        raise RawmedError("\n".join(f"{origin}: {_explain(problem)}" for problem in error.errors()[:5])) from None


def _explain(problem: Mapping[str, Any]) -> str:
    # A setting of several possible types has each type's name after its own.
    key = ".".join(str(part) for part in problem["loc"] if not str(part).startswith(("constrained-", "literal[")))
    if problem["type"] == "extra_forbidden":
        if isinstance(problem["input"], dict) and problem["input"]:
            key = ".".join((key, *next(flatten_document(problem["input"]))[0]))
        section, *inner = problem["loc"]
        entry = f"{section}.{inner[0]}." if section in ("events", "tasks") else f"{section}."
        known = [name.replace(f"{section}.", entry, 1) for name in setting_names()]
        same_ending = [name for name in known if name.endswith(f".{key}")]
        hint = f" Did you mean '{same_ending[0]}'?" if same_ending else did_you_mean(key, known)
        return f"there is no setting '{key}'.{hint or ' docs/settings.md lists them all.'}"
    message = problem["msg"].removeprefix("Value error, ")
    return f"{key}: {message}." if key else f"{message}."


def setting_names(section: type[BaseModel] = Spec) -> list[str]:
    """Every dotted key of a spec; those of an event table or a task are given without its name."""
    names = []
    for name, field in section.model_fields.items():
        kinds = (field.annotation, *get_args(field.annotation))
        nested = [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)]
        names += [f"{name}.{inner}" for inner in setting_names(nested[0])] if nested else [name]
    return names
