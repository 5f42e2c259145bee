import re
from pathlib import Path

import pytest

from rawmed import RawmedError, Spec, load_spec
from rawmed.spec import preset_names, with_overrides
from rawmed.spec.conditions import parse_condition
from rawmed.spec.loading import parse_override, setting_names


@pytest.mark.parametrize("name", preset_names())
def test_a_preset_survives_storage(name):
    spec = load_spec(name)
    assert Spec.model_validate_json(spec.model_dump_json()) == spec


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("train.max_minuts", 3, "Did you mean 'train.max_minutes'"),
        ("trian.max_minutes", 3, "Did you mean 'train.max_minutes'"),
        ("min_persons", 3, "Did you mean 'privacy.min_persons'"),
        ("events.lab.exlude", [], "Did you mean 'events.lab.exclude'"),
        ("window_hours", -1, "window_hours: Input should be greater than 0"),
        ("window_hours.start", 1, "takes a value"),
        ("codec.length", 30, "codec.positions times"),
        ("cohort.where", ["age"], "not a comparison"),
        ("tasks.sodium.table", "labs", "not one of the tables"),
        ("format", 99, "newer rawmed"),
    ],
)
def test_a_wrong_setting_is_named(key, value, message):
    with pytest.raises(RawmedError, match=message):
        load_spec("eicu", {key: value})


def test_an_unknown_preset_gets_a_suggestion():
    with pytest.raises(RawmedError, match="Did you mean 'mimic-iv'"):
        load_spec("mimic-vi")


@pytest.mark.parametrize(
    ("text", "value"),
    [("a=1.5", 1.5), ("a = latent", "latent"), ("a=false", False), ('a=["x"]', ["x"]), ("a=none", None)],
)
def test_overrides_are_typed(text, value):
    assert parse_override(text) == ("a", value)


def test_one_setting_selects_the_papers_sizes_and_another_undoes_it():
    paper = load_spec("eicu", {"size": "paper", "model.layers": 6})
    assert (paper.model.layers, paper.model.width, paper.model.heads, paper.model.learning_rate) == (6, 512, 8, 3e-4)
    assert (paper.codec.length, paper.codec.codebook_size, paper.codec.batch_size) == (128, 1024, 4096)
    assert with_overrides(load_spec("eicu"), {"size": "paper", "model.layers": 6}) == paper
    assert with_overrides(paper, {"size": "auto"}) == load_spec("eicu")


def test_conditions():
    assert parse_condition("age>=65") == ("age", ">=", "65", False)
    assert parse_condition(" care unit == 'A = B' ") == ("care unit", "=", "A = B", True)


def test_every_setting_is_documented():
    docs = Path(__file__).parents[1] / "docs"
    words = set(
        re.findall(
            r"\w+",
            " ".join(re.findall(r"`[^`\n]+`", "".join(map(Path.read_text, docs.glob("*.md"))))),
        )
    )
    assert [name for name in setting_names() if name.split(".")[-1] not in words] == []


def find_numeric_schemas(schema, path=""):
    """The JSON schemas of all numbers in `schema`, with the keys that lead to them."""
    if isinstance(schema, dict) and schema.get("type") in ("integer", "number"):
        yield path, schema
    elif isinstance(schema, dict | list):
        for key, child in schema.items() if isinstance(schema, dict) else enumerate(schema):
            yield from find_numeric_schemas(child, f"{path}.{key}")


def test_every_numeric_setting_has_bounds():
    schemas = dict(find_numeric_schemas(Spec.model_json_schema()))
    unbounded_paths = [
        path
        for path, schema in schemas.items()
        if not ({"minimum", "exclusiveMinimum"} & schema.keys() and {"maximum", "exclusiveMaximum"} & schema.keys())
    ]
    assert unbounded_paths == [".$defs.Task.properties.edges.items"]  # values of the data, in any unit
