import re

import pytest

from onbeat.core.errors import Invalid
from onbeat.core.schemas import check_value
from onbeat.workflows.inputs import check_input
from tests.workflows.support import KINDS, load, pipeline

SCHEMA = {
    "type": "object",
    "required": ["ref", "tags"],
    "additionalProperties": False,
    "properties": {
        "ref": {"type": "string"},
        "tags": {"type": "array", "items": {"enum": ["a", "b"]}, "default": []},
        "days": {"$ref": "#/$defs/days"},
    },
    "$defs": {"days": {"type": "integer", "minimum": 1, "default": 30}},
}


def test_defaults_are_filled_into_a_fresh_copy():
    given = {"ref": "x"}
    check_input(SCHEMA, given)["tags"].append("a")
    assert check_input(SCHEMA, given) == {"ref": "x", "tags": [], "days": 30}
    assert given == {"ref": "x"}
    assert check_input(None, given) == given


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({}, "input.ref is required"),
        ({"ref": 1}, "input.ref must be of type string, not integer"),
        ({"ref": "x", "days": 0}, "input.days must be at least 1 (minimum)"),
        ({"ref": "x", "tags": ["a", "c"]}, 'input.tags[1] must be one of ["a","b"] (enum)'),
        ({"rfe": "x"}, "Did you mean 'ref'?"),
        ([], "JSON object"),
    ],
)
def test_errors_name_the_path_and_the_rule(value, cause):
    with pytest.raises(Invalid, match=re.escape(cause)):
        check_input(SCHEMA, value)


def test_every_fault_of_an_input_is_among_the_causes():
    optional = {"anyOf": [{"$ref": "#/$defs/days"}, {"type": "null"}]}
    schema = SCHEMA | {
        "required": ["ref", "größe"],
        "properties": {"ref": {}, "größe": {}, "a": optional, "b": optional},
    }
    with pytest.raises(Invalid) as refused:
        check_input(schema, {"a": "x", "b": 0})
    assert refused.value.causes == {
        "input.ref": "input.ref is required, but missing",
        "input.größe": "input.größe is required, but missing",
        "input.a": "input.a must be of type integer, not string",
        "input.b": "input.b must be at least 1 (minimum)",
    }
    with pytest.raises(Invalid) as refused:
        check_input(SCHEMA, {f"key{number}": 1 for number in range(5000)})
    assert len(refused.value.causes) <= 100


def test_a_reference_is_not_read_from_disk(tmp_path):
    (tmp_path / "other.json").write_text("{}")
    with pytest.raises(Invalid, match="nothing is fetched"):
        check_input({"$ref": (tmp_path / "other.json").as_uri()}, {})


def test_older_dialects_and_recursive_schemas():
    graph = load(
        pipeline("run: x")
        + "input_schema:\n  $schema: http://json-schema.org/draft-04/schema#\n"
        + "  properties: {n: {minimum: 1, exclusiveMinimum: true}, child: {$ref: '#'}}"
    )
    assert check_input(graph.input_schema, {"child": {"n": 2}}) == {"child": {"n": 2}}
    with pytest.raises(Invalid, match=r"input\.child\.n must be more than 1"):
        check_input(graph.input_schema, {"child": {"n": 1}})


def test_a_config_error_does_not_show_the_value():
    with pytest.raises(Invalid, match=r"chat\.post\.webhook must match") as refusal:
        check_value(KINDS["chat.post"].schema, {"webhook": "hush", "text": ""}, "chat.post")
    assert "hush" not in refusal.value.message


@pytest.mark.parametrize(
    ("step", "fitting", "other"),
    [(0.01, 19.99, 19.995), (0.1, 0.3, 0.31), (1e-8, 1.00000001, 1e-9), (0.3, 3e300, 1e300)],
)
def test_multiples_are_decimal(step, fitting, other):
    schema = {"properties": {"price": {"multipleOf": step}}}
    for value in (fitting, "free", True):
        assert check_input(schema, {"price": value}) == {"price": value}
    with pytest.raises(Invalid, match="price must be a multiple of"):
        check_input(schema, {"price": other})


@pytest.mark.parametrize(
    ("rule", "good", "bad"),
    [
        ({"type": "integer"}, 2.0, 2.5),
        ({"type": "integer"}, 1, True),
        ({"type": "object"}, {}, []),
        ({"items": {"type": "string"}}, ["a"], ["a", 1]),
        ({"required": ["a"]}, {"a": 1}, {"b": 1}),
        ({"anyOf": [{"enum": ["a"]}, {"type": "null"}]}, "a", "b"),
        ({"additionalProperties": {"minimum": 1}}, {"a": 1}, {"a": 0}),
        ({"minItems": 2}, [1, 2], [1]),
        ({"$ref": "#/properties/value/default", "default": {"const": 1}}, 1, 2),
    ],
)
def test_an_accepted_value_does_not_vouch_for_a_similar_one(rule, good, bad):
    schema = {"properties": {"value": rule}}
    for _ in range(2):
        assert check_input(schema, {"value": good}) == {"value": good}
    with pytest.raises(Invalid):
        check_input(schema, {"value": bad})
