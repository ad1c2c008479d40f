"""No pattern of a schema may stall the engine."""

import pytest

from onbeat.core.errors import Invalid
from onbeat.core.schemas import check_value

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
