"""No pattern of a schema may stall the engine."""

import pytest

from onbeat.core.allowance import Allowance, TooSlow
from onbeat.core.errors import Invalid
from onbeat.core.schemas import check_value, faults

SLOW, WORD = "^(a|aa)+$", "a" * 5000 + "!"
DRAFT = "https://json-schema.org/draft/2020-12/schema"


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"patternProperties": {SLOW: {}}}, {WORD: 1}),
        ({"additionalProperties": False, "patternProperties": {SLOW: {}}}, {WORD: 1}),
        ({"$schema": DRAFT, "pattern": SLOW, "properties": {"a": {"$ref": "#"}}}, {"a": WORD}),
    ],
)
def test_a_slow_pattern_is_given_up(schema, value):
    with pytest.raises(Invalid, match="took too long"):
        check_value(schema, value, "input")


def test_patterns_still_choose_the_rules_for_keys():
    schema = {"properties": {"id": {}}, "patternProperties": {"^n_": {"type": "integer"}}}
    check_value(schema | {"additionalProperties": False}, {"id": "a", "n_a": 1}, "input")
    for others, value, cause in [
        (True, {"n_a": "x"}, "input.n_a must be of type integer"),
        (False, {"n_a": 1, "other": 1}, "unknown key 'other'"),
        ({"type": "string"}, {"n_a": 1, "other": 1}, "input.other must be of type string"),
    ]:
        with pytest.raises(Invalid, match=cause):
            check_value(schema | {"additionalProperties": others}, value, "input")


@pytest.mark.parametrize(
    ("items", "is_unique"),
    [
        ([1, True, "1", [1], [True], {"a": 0}, {"a": False}, None, [], {}], True),
        ([1, 1.0], False),
        ([{"a": 1, "b": [2]}, {"b": [2.0], "a": 1}], False),
    ],
)
def test_items_are_equal_as_json_schema_has_it(items, is_unique):
    assert bool(faults({"uniqueItems": True}, items)) != is_unique


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"pattern": SLOW}, WORD),
        ({"items": {"$schema": DRAFT, "pattern": SLOW}}, [WORD]),
        ({"unevaluatedProperties": False, "patternProperties": {SLOW: {}}}, {WORD: 1}),
        ({"pattern": "((a{900}){900}){900}"}, "a"),
        (
            {
                "$ref": "#/$defs/0",
                "$defs": {"40": {}, **{str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)}},
            },
            {},
        ),
    ],
)
def test_a_check_that_could_take_for_ever_leaves_the_turn(schema, value):
    with pytest.raises(TooSlow):
        Allowance().attempt("job", check_value, schema, value, "input")
